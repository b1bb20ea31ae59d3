import base64
import re
from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.contrib.auth.models import User
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from standardwebhooks import Webhook, WebhookVerificationError

import outbound
import relay
from jobs import JobError, control
from jobs.schedules import operations as schedules
from jobs.testing import Clock, drain
from outbound import CircuitOpen
from outbound.testing import Reply
from relay.deliveries import results, retention
from relay.deliveries.http_attempt import WITHDRAWN, AttemptResult
from relay.deliveries.states import Outcome
from relay.models import Attempt, Delivery, Pause
from relay.proxy import calls
from tests.relay.conftest import claim_due, states
from tests.seawall.test_request_ids import during

ORDERS = "/v1/orders"


def deliver(caller, **request):
    location = caller.send(**request)["Location"]
    drain()
    return caller.get(location).json()


def statuses(delivery):
    return [attempt["status"] for attempt in delivery["attempts"]]


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_a_write_arrives_byte_for_byte_with_its_id_as_the_key(ana, upstream, method):
    upstream.script("/v1/a%2Fb", Reply(201, body=b"\xff made", headers={"Location": "/v1/orders/7"}))
    body = bytes(range(256)) + b"\r\n"

    delivery = deliver(ana, path="/relay/shop/a%2Fb?k=1&k=2", body=body, method=method, key="mine")

    (call,) = upstream.calls("/v1/a%2Fb")
    assert (call.method, call.target, call.body) == (method, "/v1/a%2Fb?k=1&k=2", body)
    assert (call.headers["Idempotency-Key"], call.headers["Content-Type"]) == (
        delivery["id"],
        "application/json",
    )
    assert "Authorization" not in call.headers
    assert (delivery["state"], statuses(delivery)) == ("delivered", [201])
    assert delivery["attempts"][0]["duration"] > 0
    kept = ana.get(f"/api/v1/deliveries/{delivery['id']}/response/", headers={"Accept": "text/csv"})
    assert (kept.content, kept["Seawall-Status"], kept["Location"]) == (
        b"\xff made",
        "201",
        "/relay/shop/orders/7",
    )
    assert kept["Content-Security-Policy"].startswith("sandbox")


@pytest.mark.parametrize(
    ("method", "honours", "replies", "state", "sent", "in_doubt"),
    [
        ("POST", True, [503, 503, 200], "delivered", [503, 503, 200], False),
        ("PUT", False, [500, 200], "delivered", [500, 200], False),
        ("POST", False, [429, 408, 200], "delivered", [429, 408, 200], False),
        ("POST", False, [503, 200], "unknown", [503], True),
        ("PATCH", False, [429, 500, 200], "unknown", [429, 500], True),
        ("POST", True, [422, 200], "failed", [422], False),
        ("POST", True, [409, 200], "failed", [409], False),
        ("POST", True, [504, 409, 200], "delivered", [504, 409, 200], False),
        ("PUT", False, [504, 409, 200], "failed", [504, 409], True),
        ("POST", True, [307, 200], "failed", [307], False),
        ("DELETE", False, [504, 404], "delivered", [504, 404], False),
        ("DELETE", False, [504, 429, 410], "delivered", [504, 429, 410], False),
        ("DELETE", False, [429, 404], "failed", [429, 404], False),
        ("PUT", False, [504, 404], "failed", [504, 404], True),
    ],
)
def test_only_what_is_safe_is_retried_and_only_by_the_sender(
    ana, configure, upstream, method, honours, replies, state, sent, in_doubt
):
    configure(delivery={"retries": 2}, honours_idempotency_key=honours, retry={"retries": 3, "delay": 0})
    upstream.script(ORDERS, *(Reply(status, headers={"Location": ORDERS}) for status in replies))

    delivery = deliver(ana, method=method)

    assert (delivery["state"], statuses(delivery), delivery["in_doubt"]) == (state, sent, in_doubt)
    assert len(upstream.calls(ORDERS)) == len(sent)


def test_at_least_once_repeats_a_post_that_may_have_been_processed(ana, configure, upstream):
    configure(delivery={"at_least_once": True})
    upstream.script(ORDERS, Reply(503), Reply(200))

    assert statuses(deliver(ana)) == [503, 200]


def test_a_post_in_doubt_is_not_sent_once_it_is_no_longer_repeatable(ana, configure, upstream):
    configure(delivery={"at_least_once": True, "delay": 60})
    upstream.script(ORDERS, Reply(503), Reply(200))
    deliver(ana)
    configure()

    drain(ahead="1h")

    assert (states(), len(upstream.calls())) == (["unknown"], 1)


def test_a_post_that_timed_out_is_unknown(ana, configure, upstream):
    configure(attempt_timeout="500ms")
    upstream.script(ORDERS, Reply(200, delay=5))

    delivery = deliver(ana)

    assert (delivery["state"], delivery["detail"], statuses(delivery)) == (
        "unknown",
        "AttemptTimeout: timed out while waiting for the response",
        [None],
    )


def test_a_response_too_large_to_keep_still_means_delivered(ana, configure, upstream):
    configure({"max_response_size": 10})
    upstream.script(ORDERS, Reply(200, body=b"x" * 11))

    delivery = deliver(ana)

    assert (delivery["state"], delivery["response_status"]) == ("delivered", 200)
    assert ana.get(f"/api/v1/deliveries/{delivery['id']}/response/").json()["code"] == "no_response"


@pytest.mark.django_db(transaction=True)
def test_a_delivered_write_invalidates_the_reads_of_its_path_and_not_its_siblings(redis, ana, upstream):
    upstream.script(ORDERS, Reply(200, body=b"before"), Reply(204), Reply(200, body=b"after"))
    upstream.script("/v1/other", Reply(200))
    ana.get("/relay/shop/other")
    ana.get("/relay/shop/orders?page=1")
    ana.send()
    assert ana.get("/relay/shop/orders?page=1").content == b"before"

    drain()

    assert ana.get("/relay/shop/orders?page=1").content == b"after"
    assert ana.get("/relay/shop/other")["Cache-Status"] == "seawall; hit"


@pytest.mark.parametrize(("status", "read"), [(504, b"after"), (429, b"before"), (400, b"before")])
@pytest.mark.django_db(transaction=True)
def test_any_attempt_that_may_have_been_processed_invalidates_reads(
    redis, ana, configure, upstream, status, read
):
    configure(delivery={"delay": 60})
    upstream.script(ORDERS, Reply(200, body=b"before"), Reply(status), Reply(200, body=b"after"))
    ana.get("/relay/shop/orders")

    deliver(ana, method="DELETE")

    assert ana.get("/relay/shop/orders").content == read


@pytest.mark.django_db(transaction=True)
def test_an_attempt_whose_worker_was_lost_invalidates_reads_and_spends_no_retry(
    redis, ana, configure, upstream
):
    configure(delivery={"retries": 0})
    upstream.script(ORDERS, Reply(200, body=b"before"), Reply(404))
    ana.get("/relay/shop/orders")
    ana.send(method="DELETE")
    claim_due()

    results.rescue(Delivery.objects.all())

    assert ana.get("/relay/shop/orders").status_code == 404
    assert (drain(), states()) == (1, ["delivered"])


def test_a_delivery_outlives_its_caller(ana, upstream):
    upstream.script(ORDERS, Reply(200))
    ana.send()
    User.objects.all().delete()

    drain()

    assert Delivery.objects.values_list("state", "caller_name").get() == ("delivered", "ana")


def test_a_delivery_whose_upstream_was_removed_waits_for_it_and_says_so(
    ana, configure, settings, upstream, admin_client
):
    upstream.script(ORDERS, Reply(200))
    id = ana.send().json()["id"]
    settings.SEAWALL = {}

    assert drain() == 0
    page = admin_client.get(f"/admin/seawall_relay/delivery/{id}/change/").text
    assert "no longer has [upstreams.shop.relay]" in page

    configure()
    assert (drain(), states()) == (1, ["delivered"])


@pytest.mark.parametrize(
    ("late", "state"), [(Outcome.ACCEPTED, "delivered"), (Outcome.NOT_PROCESSED, "unknown")]
)
def test_a_worker_given_up_for_dead_can_only_report_success(ana, upstream, late, state):
    ana.send()
    sender, [claim] = claim_due()
    results.rescue(Delivery.objects.all())
    assert Delivery.objects.get().state == "unknown"

    sender.finished(claim, AttemptResult(late, 1))
    sender.step(["default"])

    assert Delivery.objects.get().state == state
    assert upstream.calls(ORDERS) == []


def test_pruning_takes_old_finished_deliveries_and_leaves_those_that_need_something(ana, configure):
    configure(delivery={"keep": "1d"})
    now = timezone.now()
    rows = [(state, "shop", 2) for state in ["delivered", "failed", "cancelled", "unknown"]]
    rows += [("delivered", "shop", 0.5), ("delivered", "removed", 2), ("cancelled", "removed", 8)]
    for state, upstream, days in rows:
        made = Delivery.objects.create(state=state, upstream=upstream, finished_at=now - timedelta(days))
        made.attempts.create(number=1)
    Delivery.objects.create(upstream="shop", created_at=now - timedelta(99))

    assert retention.prune(now) == 3
    assert set(Delivery.objects.values_list("state", "upstream")) == {
        ("failed", "shop"),
        ("unknown", "shop"),
        ("delivered", "shop"),
        ("delivered", "removed"),
        ("pending", "shop"),
    }
    assert Attempt.objects.count() == 4


@pytest.mark.parametrize(("asked", "pause"), [("120", 120), ("999999", 3600)])
def test_retry_after_sets_the_pause_up_to_an_hour(ana, upstream, asked, pause):
    upstream.script(ORDERS, Reply(429, headers={"Retry-After": asked}))

    assert deliver(ana)["state"] == "pending"
    assert pause - 30 < (Delivery.objects.get().run_at - timezone.now()).total_seconds() <= pause


def test_an_open_circuit_holds_a_delivery_without_spending_an_attempt(ana, configure, upstream):
    configure(breaker={"minimum_calls": 1, "open_for": 60}, retry=False)
    upstream.script(ORDERS, Reply(503))
    outbound.session("shop").get("orders")

    delivery = deliver(ana, method="PUT")

    assert (delivery["state"], delivery["attempt_count"]) == ("pending", 0)


@pytest.mark.parametrize("obstacle", ["pause", "queue", "circuit", "rate", "concurrency", "delay"])
def test_what_cannot_be_sent_yet_is_neither_loaded_nor_written(ana, configure, upstream, obstacle):
    configure(delivery={"rate": "1/h" if obstacle == "rate" else False}, breaker={"minimum_calls": 1})
    upstream.script(ORDERS, Reply(503 if obstacle == "circuit" else 200))
    if obstacle == "rate":
        deliver(ana)
    if obstacle == "circuit":
        outbound.session("shop").post("orders")
    for _ in range(20):
        ana.send(headers={"Seawall-Delay": "1h"} if obstacle == "delay" else {})
    {
        "pause": lambda: Pause.objects.create(upstream="shop"),
        "queue": lambda: control.pause("default"),
        "concurrency": claim_due,
    }.get(obstacle, lambda: None)()
    sender, claims = claim_due("ours")

    with CaptureQueriesContext(connection) as run:
        claims += sender.step(["default"])

    assert claims == []
    assert not [each for each in run if re.search(r'"body"|UPDATE "?seawall_relay_delivery', each["sql"])]


def test_slow_upstreams_share_the_threads_and_leave_one_for_a_newcomer(db, settings, upstream, monkeypatch):
    monkeypatch.setattr("relay.deliveries.claims.MAX_CALLS", 6)
    unlimited = {"url": upstream.url, "relay": {"delivery": {"concurrency": False}}}
    settings.SEAWALL = {"upstreams": dict.fromkeys("abc", unlimited)}
    for name in "ab" * 10:
        relay.deliver(name, "POST")
    sender, claims = claim_due()
    assert sorted(claim.route.name for claim in claims) == list("aaabbb")

    for _ in range(5):
        relay.deliver("c", "POST")

    assert [claim.route.name for claim in sender.step(["default"])] == ["c"]


def test_each_attempt_is_signed_so_that_either_secret_of_a_rotation_verifies_it(ana, configure, upstream):
    old, new, other = (f"whsec_{base64.b64encode(bytes([n]) * 32).decode()}" for n in range(3))
    configure(delivery={"signing_secrets": [new, old]})
    upstream.script(ORDERS, Reply(429), Reply(200))

    delivery = deliver(ana, body=b"\xff not text", headers={"Webhook-Id": "forged"})

    assert [call.headers["webhook-id"] for call in upstream.calls()] == [delivery["id"]] * 2
    for call in upstream.calls():
        for secret in (old, new):
            Webhook(secret).verify(call.body, dict(call.headers), json_parse=False)
        with pytest.raises(WebhookVerificationError):
            Webhook(other).verify(call.body, dict(call.headers), json_parse=False)
    assert "webhook" not in str(list(Delivery.objects.values("headers")))


def test_bodies_expire_but_attempts_stay_and_a_failed_delivery_keeps_what_a_replay_needs(ana, upstream):
    upstream.script(ORDERS, Reply(200, body=b"receipt"), Reply(400))
    delivered, failed = (f"/api/v1/deliveries/{deliver(ana, body=b'card')['id']}/" for _ in range(2))
    retention.prune(timezone.now() + timedelta(hours=23))
    assert ana.get(f"{delivered}response/").content == b"receipt"

    retention.prune(timezone.now() + timedelta(hours=25))

    assert ana.get(f"{delivered}response/").json()["code"] == "response_expired"
    assert statuses(ana.get(delivered).json()) == [200]
    assert ana.get(f"{failed}response/")["Seawall-Status"] == "400"
    assert {(each.state, bytes(each.body)) for each in Delivery.objects.all()} == {
        ("delivered", b""),
        ("failed", b"card"),
    }
    assert dict(Delivery.objects.values_list("state", "headers")) == {
        "delivered": {},
        "failed": {"content-type": "application/json"},
    }


def test_a_rate_cap_holds_back_one_upstreams_deliveries_without_spending_attempts(ana, configure, upstream):
    configure(delivery={"rate": "2/m"})
    upstream.script(ORDERS, Reply(200))
    for _ in range(3):
        ana.send()

    assert drain() == 2
    Clock().advance("1m")
    assert drain() == 1
    assert set(Delivery.objects.values_list("state", "attempt_count")) == {("delivered", 1)}


def test_a_call_that_is_refused_after_its_claim_spends_no_attempt_and_none_of_the_rate(ana, configure):
    configure(delivery={"rate": "2/h"})
    for _ in range(3):
        ana.send()
    sender, claims = claim_due()

    for claim in claims:
        sender.finished(claim, WITHDRAWN)
    destination = sender.destinations["shop"]
    assert destination.not_before > 0  # The sender waits one `poll_every` after a withdrawn call.
    destination.not_before = 0

    assert [claim.number for claim in sender.step(["default"])] == [1, 1]
    assert Attempt.objects.count() == 2


def test_a_circuit_that_opens_after_the_claim_withdraws_the_attempt(ana, monkeypatch):
    refusal = CircuitOpen("It is open.", retry_after=60)
    refusal.may_have_reached = False
    monkeypatch.setattr(calls, "deliver", Mock(side_effect=refusal))

    delivery = deliver(ana)

    assert (calls.deliver.call_count, delivery["state"], delivery["attempts"]) == (1, "pending", [])


@pytest.mark.parametrize("before", [{"concurrency": False}, {}, {"rate": "100/h"}])
def test_a_new_or_lowered_cap_holds_back_the_stored_backlog(ana, configure, upstream, before):
    configure(delivery=before)
    upstream.script(ORDERS, Reply(200))
    for _ in range(5):
        ana.send()
    configure(delivery={"rate": "2/h"})

    assert (drain(), drain()) == (2, 0)
    assert len(upstream.calls()) == 2


@pytest.mark.parametrize("after", [{"concurrency": False}, {}, {"rate": "2/s"}])
def test_a_raised_or_lifted_cap_releases_the_stored_backlog(ana, configure, upstream, after):
    configure(delivery={"rate": "2/h"})
    upstream.script(ORDERS, Reply(200))
    for _ in range(4):
        ana.send()
    assert drain() == 2
    configure(delivery=after)

    drain()
    Clock().advance(2)
    drain()

    assert len(upstream.calls()) == 4


def test_a_body_that_stalls_ends_with_its_attempt_and_still_means_delivered(ana, configure, upstream):
    configure(attempt_timeout="400ms")
    upstream.script(ORDERS, Reply(200, body=b"x" * 50, drip_body=0.1))

    assert deliver(ana)["state"] == "delivered"
    assert Attempt.objects.values_list("error", "delivery__response_body").get() == (
        "AttemptTimeout: timed out while reading the body",
        None,
    )


def test_an_outcome_is_kept_until_it_can_be_recorded(ana, monkeypatch):
    ana.send()
    sender, [claim] = claim_due()
    sender.finished(claim, AttemptResult(Outcome.ACCEPTED, 1, 200))
    with monkeypatch.context() as patch:
        patch.setattr(results, "record", Mock(side_effect=OperationalError))
        with pytest.raises(OperationalError):
            sender.step(["default"])

    sender.step(["default"])

    assert states() == ["delivered"]


def test_a_caller_learns_only_the_class_of_an_unexpected_error(ana, monkeypatch):
    monkeypatch.setattr(calls, "deliver", Mock(side_effect=RuntimeError("no route to db.internal")))

    delivery = deliver(ana)

    assert (delivery["state"], delivery["detail"]) == ("unknown", "RuntimeError")


def test_each_attempt_carries_the_id_of_the_request_that_stored_it(ana, upstream):
    upstream.script(ORDERS, Reply(429), Reply(200))
    during("order-7", ana.send)

    drain()

    assert [call.headers["X-Request-ID"] for call in upstream.calls()] == ["order-7"] * 2


def test_an_upstream_that_timed_out_gets_one_attempt_at_a_time_until_it_answers(ana):
    for _ in range(12):
        ana.send()
    sender, claims = claim_due()
    for claim in claims:
        sender.finished(claim, AttemptResult(Outcome.UNCERTAIN, 10, error="AttemptTimeout"))

    [probe] = sender.step(["default"])
    assert sender.step(["default"]) == []
    sender.finished(probe, AttemptResult(Outcome.ACCEPTED, 1, 200))

    assert len(sender.step(["default"])) == 4


def test_a_schedule_makes_a_delivery_at_each_tick(configure, upstream, db):
    upstream.script("/v1/sync", Reply(200))
    arguments = {"upstream": "shop", "path": "sync?all=1", "method": "put", "json": {"a": 1}}
    schedules.create("sync", job="relay.send", arguments=arguments, every="1h", actor="test")

    for _ in range(2):
        schedules.run("sync", actor="test")
        drain()

    first, second = upstream.calls()
    assert (first.method, first.target, first.body) == ("PUT", "/v1/sync?all=1", b'{"a": 1}')
    assert first.headers["Content-Type"] == "application/json"
    assert first.headers["Idempotency-Key"] != second.headers["Idempotency-Key"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"upstream": "internal"}, "relay table are: shop"),
        ({"path": "/../a"}, "segment"),
        ({"method": "GET"}, "POST"),
    ],
)
def test_a_schedule_that_could_not_deliver_is_refused(configure, db, arguments, message):
    with pytest.raises(JobError, match=message):
        schedules.create(
            "a", job="relay.send", arguments={"upstream": "shop"} | arguments, every="1h", actor="t"
        )
