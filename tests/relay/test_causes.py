"""What operators are told about a delivery or an upstream that is in trouble."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Permission, User
from django.db.models import F

from dashboard import overview
from jobs.testing import drain
from outbound import session
from outbound.testing import Reply
from relay.deliveries import operations
from relay.deliveries.selection import DeliverySelection
from relay.models import Delivery
from relay.reads.pasted_urls import called_at
from seawall.processes import presence
from tests.relay.conftest import claim_due

PAGE = "/admin/seawall_relay/delivery"


def troubles():
    return " ".join(f"{each.text}. {each.advice}" for each in overview.collect().troubles)


def test_a_refused_credential_is_an_error_until_the_next_success(redis, ana, upstream):
    upstream.script("*", *[Reply(401)] * 6, Reply(200))
    for _ in range(6):
        session("shop").get("/x")
    assert "Calls to shop are failing: status 401" in troubles()
    session("shop").get("/x")
    assert "are failing" not in troubles()


@pytest.mark.parametrize(
    ("delivery", "advice"),
    [({"concurrency": 1}, "Raise `concurrency` under"), ({"queue": "defualt"}, "If you meant default")],
)
def test_a_growing_backlog_says_what_to_change(ana, configure, delivery, advice):
    configure(delivery=delivery)
    presence.announce("worker", ["default"])
    ana.send(), ana.send()
    claim_due()
    Delivery.objects.update(due_at=F("due_at") - timedelta(minutes=1))
    assert advice in troubles()


def test_a_body_is_offered_whole_and_a_failed_answer_outlives_a_replay(ended, admin_client):
    body = b"\xff<b>" + b"x" * 5000 + b"end"
    delivery = ended(422, body=body)
    operations.REPLAY.apply(DeliverySelection.of([delivery.id]), "olga")
    drain()
    page = admin_client.get(f"{PAGE}/{delivery.id}/change/").text
    assert "&lt;script&gt;theirs" in page
    assert "\\xff&lt;b&gt;" in page
    assert admin_client.get(f"{PAGE}/{delivery.id}/body/request/").text.endswith("xend")
    assert admin_client.get(f"{PAGE}/{delivery.id}/body/request/?download").content == body


@pytest.mark.parametrize("text", ["422", "theirs", "ANA", "https://example.com/relay/shop/orders", "req-7"])
def test_search_finds_a_delivery_by_what_an_operator_knows(ended, text):
    wanted, other = ended(422), ended(200, "/other")
    Delivery.objects.filter(id=wanted.id).update(trace="1 req-7")
    Delivery.objects.filter(id=other.id).update(caller_name="bob")
    assert DeliverySelection.matching({"search": text}).newest(5) == [wanted]


@pytest.mark.parametrize(
    "start", ["http://h:8000/relay/shop", "h/relay/shop", " /relay/SHOP", "relay/shop", None]
)
def test_a_url_is_understood_however_it_is_pasted(configure, upstream, start):
    assert called_at(f"{start or upstream.url + '/v1'}/é?a=1#top") == [("shop", "/%C3%A9?a=1")]


def test_the_api_shows_and_drops_what_is_cached_for_a_url(transactional_db, redis, ana, olga, upstream):
    upstream.script("*", Reply(200))
    url = f"/relay/shop/stock?q={'x' * 600}"
    ana.get(url), ana.get("/relay/shop/stock"), ana.get("/relay/shop/other")
    assert olga.get("/api/v1/cache/inspect/", {"key": url}).json()["variants"] == 2
    assert olga.post("/api/v1/cache/invalidate/", {"tags": [url]}, "application/json").status_code == 200
    assert olga.get("/api/v1/cache/inspect/", {"key": url}).status_code == 404
    assert "miss" in ana.get(url)["Cache-Status"]


def test_staff_cannot_gain_access_through_a_token(client, ana):
    staff = User.objects.create_user("sam", is_staff=True)
    client.force_login(staff)
    url = "/admin/seawall_dashboard/token/create/"
    refused = client.post(url, {"user": "sam"})
    assert (refused.status_code, "Can operate Seawall" in refused.text) == (403, True)
    staff.user_permissions.add(Permission.objects.get(codename="operate"))
    assert "only for yourself" in client.post(url, {"user": "ana"}).text
    assert "Copy it now" in client.post(url, {"user": "sam"}).text
    User.objects.filter(username="ana").update(is_active=False)
    assert "user deactivated" in client.get("/admin/seawall_dashboard/token/").text


def test_invalidate_reaches_every_upstream_that_leads_to_a_url_and_says_what_matched_nothing(
    transactional_db, redis, settings, ana, upstream, admin_client
):
    whole = {"url": upstream.url, "relay": {"callers": ["ana"]}}
    settings.SEAWALL = {"upstreams": {"all": whole, "shop": whole | {"url": f"{upstream.url}/v1"}}}
    upstream.script("*", Reply(200))
    urls = ["/relay/all/v1/items/1", "/relay/shop/items/1", "/relay/shop/items/2/parts", "/relay/shop/other"]

    def invalidate(*names):
        assert all(map(ana.get, urls))
        form = {"action": "invalidate", "tags": "\n".join(names), "confirmed": "1"}
        page = admin_client.post("/admin/seawall_cache/cache/", form, follow=True)
        dropped = [url for url in urls if "hit" not in ana.get(url)["Cache-Status"]]
        return dropped, [str(message) for message in page.context["messages"]]

    assert invalidate(f"{upstream.url}/v1/items/1") == (urls[:2], ["Invalidated 1 relay URL."])
    assert invalidate("/relay/shop/items/*") == (urls[1:3], ["Invalidated 1 relay URL."])
    assert invalidate("/relay/shop/itmes/1") == (
        [],
        ["Nothing was cached for /relay/shop/itmes/1. Check the spelling."],
    )
    dropped, [warning, success] = invalidate("relay:shop:/it*", "relay:all")
    assert (dropped, success) == (urls[:1], "Invalidated 1 tag.")
    assert "The only wildcard" in warning
