"""Actions on several deliveries, with a sender that runs between any two of their steps."""

from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone

from jobs.testing import drain
from outbound.testing import Reply
from relay.deliveries import limiters, operations
from relay.deliveries.selection import DeliverySelection
from relay.models import Delivery, Limiter, Turn
from seawall.interfaces.history import actions
from tests.relay.conftest import states
from tests.relay.deployment import start_worker
from tests.relay.shell import Shell
from tests.relay.test_admin import PAGE, confirm
from tests.relay.test_operating import API, command, post
from tests.support.waiting import eventually


@pytest.fixture
def eager_sender(monkeypatch):
    steps = operations.DeliveryAction.apply

    def apply(self, selection, actor, **options):
        return steps(self, selection, actor, **options | {"progress": lambda _: drain()})

    monkeypatch.setattr(operations.DeliveryAction, "apply", apply)
    monkeypatch.setattr(operations, "_READ_AT_ONCE", 2)
    monkeypatch.setattr("seawall.interfaces.history.selection._BATCH", 1)


def line(ana, count, key="k", **headers):
    headers = {"Seawall-Order-Key": key} | headers
    return [ana.send(body=b"%d" % n, headers=headers).json()["id"] for n in range(count)]


def back_off(id):
    Delivery.objects.filter(id=id).update(run_at=timezone.now() + timedelta(hours=1))


def by_pages(olga, verb, **body):
    answer = post(olga, f"{API}{verb}/", **body).json()
    for _ in range(20):
        if answer["next"]:
            answer = post(olga, f"{API}{verb}/", **body, after=answer["next"]).json()
    assert answer["next"] is None


@pytest.mark.parametrize(
    "way", ["admin ids", "admin all", "api ids", "api all", "command ids", "command all"]
)
def test_cancelling_a_line_sends_none_of_it(
    ana, olga, admin_client, upstream, eager_sender, monkeypatch, way
):
    for module in ("history.actions", "admin.history"):
        monkeypatch.setattr(f"seawall.interfaces.{module}.MAX_AT_ONCE", 3)
    ids = line(ana, 7)
    back_off(ids[0])
    drain()

    if way.startswith("admin"):
        form = {"action": "cancel", "_selected_action": ids, "select_across": int(way == "admin all")}
        for _ in range(3):
            confirm(admin_client, PAGE, admin_client.post(PAGE, form), "yes")
    elif way.startswith("api"):
        by_pages(olga, "cancel", **({"ids": ids} if way == "api ids" else {"filter": {"order_key": "k"}}))
    else:
        command("cancel", *(ids if way == "command ids" else ["--order-key", "k"]))

    assert (states(), upstream.calls()) == (["cancelled"] * 7, [])


def test_cancelling_follows_the_line_and_not_the_ids_also_through_another_key(ana, upstream, eager_sender):
    upstream.script("*", Reply(200))
    last = ana.send("/relay/shop/item", method="PUT").json()["id"]
    first = line(ana, 1)[0]
    ana.send("/relay/shop/item", method="PUT", headers={"Seawall-Order-Key": "k"})
    Turn.objects.filter(delivery=last).update(place=timezone.now())  # As if it had been delayed until now.
    back_off(first)
    drain()

    command("cancel", first, last)

    assert states() == ["cancelled", "cancelled", "delivered"]


def test_a_replayed_line_goes_in_its_order_and_ahead_of_what_is_pending(ana, upstream, eager_sender):
    upstream.script("*", Reply(200))
    ids = line(ana, 2)
    Turn.objects.filter(delivery=ids[0]).update(place=timezone.now())
    back_off(ids[1])
    command("cancel", *ids)
    ana.send(body=b"later", headers={"Seawall-Order-Key": "k"})

    assert command("replay", *ids) == "2 deliveries replayed.\n"

    assert [call.body for call in upstream.calls()] == [b"1", b"0", b"later"]


def test_what_ends_as_unknown_during_an_action_is_neither_settled_nor_resent(ana, upstream, eager_sender):
    upstream.script("*", Reply(500), Reply(200), Reply(500))
    ids = line(ana, 4)
    drain()

    assert command("resend", "--upstream", "shop") == "1 delivery resent.\n"
    assert states() == ["delivered", "unknown", "pending", "pending"]
    with pytest.raises(CommandError, match="2 deliveries not found, or in another state"):
        command("settle", *ids[1:], "--as", "delivered")
    assert states()[:3] == ["delivered", "delivered", "unknown"]


def cancel_all_but(target):
    ids = list(Delivery.objects.exclude(target=target).values_list("id", flat=True))
    operations.CANCEL.apply(DeliverySelection.of(ids), "olga", bounded=False)


def test_a_real_worker_sends_none_of_a_line_that_is_being_cancelled(site, upstream):
    upstream.script("/head", Reply(429, headers={"Retry-After": "3000"}))
    upstream.script("/after", Reply(200))
    site.configure(f"""
        jobs.poll_every = 0.01
        upstreams.bank = {{ url = "{upstream.url}", relay = {{}} }}
    """)
    start_worker(site)
    shell = Shell(site)
    [head] = shell.deliver("bank", "POST", "/head", order_key="k")
    shell.deliver("bank", "POST", "/line", order_key="k", count=39)
    shell.deliver("bank", "POST", "/after", order_key="k")
    eventually(lambda: shell.history(head) == ["pending", "not_processed"], 60)

    shell(cancel_all_but, "/after")

    shell.wait_for(cancelled=40, delivered=1)
    assert upstream.calls("/line") == []


@pytest.mark.parametrize("way", ["admin", "page", "api one", "api", "command"])
def test_send_now_ends_the_pauses_and_each_outage_once(ana, olga, admin_client, upstream, monkeypatch, way):
    upstream.script("*", Reply(200))
    ids = [ana.send().json()["id"] for _ in range(1 if way in ("page", "api one") else 3)]
    delayed = ana.send(headers={"Seawall-Delay": "1h"}).json()["id"]
    later, ends, end_outages = timezone.now() + timedelta(hours=1), [], limiters.end_outages
    Delivery.objects.update(run_at=later)
    Limiter.objects.create(upstream="shop", unknown_rounds=9, failing_since=timezone.now(), risk_at=later)
    monkeypatch.setattr(limiters, "end_outages", lambda names: (ends.extend(names), end_outages(names)))
    monkeypatch.setattr(actions, "MAX_AT_ONCE", 2 if way == "api" else 1000)

    if way == "admin":
        question = admin_client.post(PAGE, {"action": "send_now", "_selected_action": [*ids, delayed]})
        assert "Send 3 deliveries now?" in question.text
        confirm(admin_client, PAGE, question, "yes")
    elif way == "page":
        url = f"{PAGE}{ids[0]}/change/"
        assert "Send now…" in admin_client.get(url).text
        assert "Send now…" not in admin_client.get(f"{PAGE}{delayed}/change/").text
        confirm(admin_client, url, admin_client.post(url, {"action": "send-now"}), "yes")
    elif way == "api one":
        assert post(ana, f"{API}{ids[0]}/send-now/").status_code == 403
        assert [post(olga, f"{API}{id}/send-now/").status_code for id in (delayed, *ids)] == [409, 200]
    elif way == "api":
        by_pages(olga, "send-now", filter={"upstream": "shop"})
    else:
        assert command("send-now", "--upstream", "shop") == "3 deliveries queued to be sent now.\n"
    drain()

    assert (states(), ends) == (["delivered"] * len(ids) + ["pending"], ["shop"])


@pytest.mark.parametrize(
    ("status", "verb", "answer", "meanwhile"),
    [
        (500, "resend", "yes", "resend"),
        (500, "settle", "delivered", "resend"),
        (400, "replay", "yes", "replay"),
        (400, "cancel", "yes", "replay"),
    ],
)
def test_a_confirmation_applies_only_to_the_attempts_that_it_showed(
    admin_client, ended, upstream, status, verb, answer, meanwhile
):
    stale, fresh = ended(status, "/a"), ended(status, "/b")
    question = admin_client.post(PAGE, {"action": verb, "_selected_action": [stale.id, fresh.id]})
    upstream.script("/v1/a", Reply(status))
    command(meanwhile, stale.id)
    Limiter.objects.update(risk_at=None)
    drain()

    page = confirm(admin_client, PAGE, question, answer)

    assert "1 delivery changed after the page was shown" in page
    assert [state == stale.state for state in states()] == [True, False]
    assert len(upstream.calls("/v1/a")) == 2
