"""Replaying, cancelling, settling and pausing, by the REST API and by the command."""

import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from jobs.testing import drain
from outbound.testing import Reply
from relay.models import Delivery
from seawall.models import AuditRecord
from tests.relay.conftest import Caller, claim_due, states

API = "/api/v1/deliveries/"


def post(caller, url, **body):
    return caller.post(url, json.dumps(body), "application/json")


def command(*arguments):
    out = StringIO()
    call_command("deliveries", *map(str, arguments), stdout=out, stderr=StringIO())
    return json.loads(out.getvalue()) if "--json" in arguments else out.getvalue()


def test_a_replay_sends_the_same_request_under_the_same_key(olga, ended, upstream):
    delivery = ended(422, body=b"again")

    assert post(olga, f"{API}{delivery.id}/replay/").json()["state"] == "pending"
    assert post(olga, f"{API}{delivery.id}/replay/").json()["code"] == "wrong_state"
    drain()

    assert [each["status"] for each in olga.get(f"{API}{delivery.id}/").json()["attempts"]] == [422, 200]
    assert [(call.body, call.headers["Idempotency-Key"]) for call in upstream.calls()] == [
        (b"again", str(delivery.id))
    ] * 2


def test_an_unknown_delivery_is_replayed_only_once_it_is_settled_as_failed(olga, ended, upstream):
    url = f"{API}{ended(500).id}/"
    assert [post(olga, url + verb).status_code for verb in ("replay/", "cancel/", "settle/")] == [
        409,
        409,
        400,
    ]

    assert post(olga, f"{url}settle/", state="Failed").json()["state"] == "failed"
    post(olga, f"{url}replay/")
    drain()

    assert (states(), len(upstream.calls())) == (["delivered"], 2)


def test_a_caller_cancels_its_own_pending_delivery_and_does_nothing_else(ana, upstream):
    url, ben = ana.send()["Location"], Caller("ben", groups=["mobile"])

    assert post(ben, f"{url}cancel/").status_code == 404
    assert post(ana, f"{url}cancel/").json()["detail"] == "Cancelled by ana"

    assert (drain(), upstream.calls()) == (0, [])
    for forbidden in [
        f"{url}replay/",
        f"{url}settle/",
        f"{url}resend/",
        f"{API}cancel/",
        "/api/v1/backlogs/shop/pause/",
    ]:
        assert post(ana, forbidden).status_code == 403


def test_a_delivery_that_is_being_sent_cannot_be_cancelled(ana):
    url = ana.send()["Location"]
    claim_due()

    assert post(ana, f"{url}cancel/").status_code == 409


def test_a_bulk_request_goes_on_where_it_stopped_and_leaves_one_record_each(olga, ended, monkeypatch):
    monkeypatch.setattr("seawall.interfaces.history.actions.MAX_AT_ONCE", 2)
    for status in (400, 400, 404, 400):
        ended(status)
    chosen = {"upstream": "SHOP", "detail": "400"}

    first = post(olga, f"{API}replay/", filter=chosen).json()
    second = post(olga, f"{API}replay/", filter=chosen, after=first["next"]).json()

    assert (first["changed"], second) == (2, {"changed": 1, "skipped": 0, "next": None})
    assert states() == ["pending", "pending", "failed", "pending"]
    assert (
        str(AuditRecord.objects.first()) == "olga: deliveries.replay 1 delivery (upstream=SHOP, detail=400)"
    )
    assert post(olga, f"{API}cancel/", filter={"method": "Post"}).json()["changed"] == 2
    for body in [
        {},
        {"filter": {}},
        {"filter": {"upstrem": "a"}},
        {"filter": {"state": "odd"}},
        {"ids": [7]},
    ]:
        assert post(olga, f"{API}replay/", **body).status_code == 400


def test_the_list_is_paged_and_filtered(ana):
    ids = [ana.send(f"/relay/shop/{n}", key=f"k{n}").json()["id"] for n in range(3)]

    def listed(url):
        page = ana.get(url).json()
        return [each["id"] for each in page["results"]] + (listed(page["next"]) if page["next"] else [])

    assert listed(f"{API}?limit=2&since=1h&caller=ana") == ids[::-1]
    assert listed(f"{API}?idempotency_key=k1") == listed(f"{API}?path=/1") == [ids[1]]
    assert listed(f"{API}?until=1h") == []


def test_a_pause_holds_deliveries_without_spending_attempts_and_resuming_releases_only_those(
    olga, ana, upstream
):
    upstream.script("*", Reply(200))
    assert post(olga, "/api/v1/backlogs/shop/pause/").json()["paused"]
    ana.send()
    ana.send(headers={"Seawall-Delay": "1h"})
    drain()
    assert (upstream.calls(), Delivery.objects.filter(failures__gt=0).count()) == ([], 0)
    assert olga.get("/api/v1/backlogs/?paused=true").json()["results"][0]["depth"]["pending"] == 2
    assert ana.get("/relay/shop/a").status_code == 200

    assert not post(olga, "/api/v1/backlogs/shop/resume/").json()["paused"]
    drain()

    assert states() == ["delivered", "pending"]
    assert post(olga, "/api/v1/backlogs/internal/pause/").status_code == 404


def test_the_command_looks_and_acts(ended):
    failed, unknown = ended(400, body=b"\x1b[2J"), ended(500)

    assert [each["id"] for each in command("list", "--state", "FAILED", "--json")] == [str(failed.id)]
    assert "POST /orders" in command("list")
    assert "Attempt 1 was rejected" in (shown := command("show", failed.id))
    assert "\x1b" not in shown
    assert command("replay", "--upstream", "shop", "--dry-run", "--json") == {"would_change": 1}
    assert command("replay", "--upstream", "shop") == "1 delivery replayed.\n"
    assert command("settle", unknown.id, "--as", "Delivered") == "1 delivery settled as delivered.\n"
    assert command("pause", "shop") == "Deliveries to shop are paused.\n"
    assert command("backlogs").split()[-8:-2] == ["OLDEST", "shop", "paused", "1", "0", "0"]
    assert not command("resume", "shop", "--json")["paused"]
    assert command("cancel", failed.id, "--json") == {"changed": 1, "skipped": 0}
    assert states() == ["cancelled", "delivered"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cancel"], "either ids, or filters"),
        (["cancel", "--upstream", " "], "is empty"),
        (["replay", "--state", "unknown"], "Only failed or cancelled"),
        (["replay", "0" * 32], "1 delivery not found"),
        (["show", "7"], "not a delivery's id"),
        (["pause", "shpo"], "It has: shop"),
    ],
)
def test_the_command_names_a_mistake(db, configure, arguments, message):
    with pytest.raises(CommandError, match=message):
        command(*arguments)


@pytest.mark.parametrize(
    "resend",
    [
        lambda olga, id: post(olga, f"{API}{id}/resend/"),
        lambda olga, id: post(olga, f"{API}resend/", ids=[str(id)]),
        lambda olga, id: post(olga, f"{API}resend/", filter={"upstream": "shop"}),
        lambda olga, id: command("resend", id),
        lambda olga, id: command("resend", "--upstream", "shop"),
    ],
)
def test_resending_sends_an_unknown_delivery_again_and_no_other(olga, ended, upstream, resend):
    ended(400, "/rejected")
    unknown = ended(500)

    resend(olga, unknown.id)
    drain()

    assert states() == ["failed", "delivered"]
    assert [call.headers["Idempotency-Key"] for call in upstream.calls("/v1/orders")] == [str(unknown.id)] * 2
    assert AuditRecord.objects.filter(action="deliveries.resend").count() == 1


def test_consent_to_resend_lasts_until_the_next_attempt_that_may_have_been_processed(olga, ended, upstream):
    unknown = ended(500)
    upstream.script("/v1/orders", Reply(429), Reply(502), Reply(200))

    command("resend", unknown.id)
    drain()

    delivery = olga.get(f"{API}{unknown.id}/").json()
    assert (delivery["state"], [each["status"] for each in delivery["attempts"]]) == (
        "unknown",
        [500, 429, 502],
    )
