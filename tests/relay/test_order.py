from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jobs.testing import Clock, drain
from outbound.testing import Reply
from relay import deliver
from relay.deliveries import retention, transitions
from relay.deliveries.http_attempt import AttemptResult
from relay.deliveries.sender import Sender
from relay.deliveries.states import Outcome
from relay.models import Delivery, Limiter, Turn
from tests.relay.conftest import Caller, claim_due, states
from tests.relay.test_admin import PAGE, confirm
from tests.relay.test_operating import API, command, post

pytestmark = pytest.mark.slow

ORDERS = "/v1/orders"
BY_CUSTOMER = {"paths": {"/customers/{id}/**": {"order_key": "customer:{id}"}}}


def send(caller, body, key="k", **request):
    headers = {"Seawall-Order-Key": key} if key else {}
    return caller.send(body=body, headers=headers, **{"method": "PUT"} | request).json()["id"]


def bodies(upstream):
    return [call.body for call in upstream.calls()]


def claimed():
    return [bytes(claim.delivery.body) for claim in claim_due()[1]]


def test_a_write_that_is_retried_still_arrives_before_the_next(ana, configure, upstream):
    configure(delivery={"delay": 60})
    upstream.script(ORDERS, Reply(503), Reply(200))
    for body, method in [(b"v1", "PUT"), (b"v2", "PUT"), (b"gone", "DELETE")]:
        send(ana, body, method=method)

    assert drain() == 1
    drain(ahead="2m")

    assert bodies(upstream) == [b"v1", b"v1", b"v2", b"gone"]
    assert not Turn.objects.exclude(state="done").exists()


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE"])
def test_writes_to_one_path_go_in_order_across_callers_with_no_setting(ana, configure, upstream, method):
    configure(delivery={"delay": 60})
    upstream.script(ORDERS, Reply(503), Reply(200))
    send(ana, b"v1", None)
    send(Caller("ben", groups=["mobile"]), b"v2", None, path="/relay/shop/%6Frders/?a=1", method=method)
    deliver("shop", "PUT", "/orders", body=b"v3")

    assert drain() == 1
    drain(ahead="2m")

    assert bodies(upstream) == [b"v1", b"v1", b"v2", b"v3"]


def test_posts_other_paths_and_a_path_whose_rule_says_so_go_in_parallel(ana, configure):
    configure({"paths": {"/events": {"order_key": False}}}, {"concurrency": 9})
    for method, path in [("POST", "/a"), ("PUT", "/events")] * 2 + [
        ("PUT", "/a"),
        ("PUT", "/b"),
        ("PUT", "/a"),
    ]:
        deliver("shop", method, path, body=f"{method} {path}")

    assert claimed() == [b"POST /a", b"PUT /events"] * 2 + [b"PUT /a", b"PUT /b"]


def test_a_delayed_write_holds_nothing_back_and_joins_its_paths_line_when_it_is_due(ana, configure, upstream):
    configure(delivery={"delay": 60})
    upstream.script(ORDERS, Reply(200), Reply(503), Reply(200))
    for body, delay in [(b"later", "1h"), (b"later still", "1h"), (b"now", None)]:
        deliver("shop", "PUT", "/orders", body=body, delay=delay)
    assert drain() == 1

    Clock().advance("61m")
    deliver("shop", "PUT", "/orders", body=b"last")
    drain(ahead="2m")

    assert bodies(upstream) == [b"now", b"later", b"later", b"later still", b"last"]


def test_a_long_line_does_not_keep_other_writes_waiting(ana):
    for _ in range(40):
        deliver("shop", "PUT", "/busy", body=b"busy")
    deliver("shop", "PUT", "/other", body=b"other")
    sender = Sender("test")

    claims = sender.step(["default"]) + sender.step(["default"])

    assert [claim.delivery.body for claim in claims] == [b"busy", b"other"]
    assert Delivery.objects.filter(run_at=None).count() == 39


def test_a_callers_key_is_its_own(ana):
    for body, key in [(b"1", "k"), (b"2", " k "), (b"3", "other"), (b"4", None)]:
        send(ana, body, key, method="POST")
    send(Caller("ben", groups=["mobile"]), b"5", method="POST")

    assert claimed() == [b"1", b"3", b"4", b"5"]


def test_a_rules_key_is_shared_by_callers_and_by_python_however_the_path_is_escaped(ana, configure):
    configure(BY_CUSTOMER)
    send(ana, b"1", None, path="/relay/shop/customers/a%20b")
    send(Caller("ben", groups=["mobile"]), b"2", None, path="/relay/shop/customers/%61%20b/cards/")
    deliver("shop", "POST", "/notes", body=b"3", order_key="customer:a b")
    send(ana, b"4", None, path="/relay/shop/customers/c")

    assert claimed() == [b"1", b"4"]


def test_a_write_with_a_key_of_its_own_and_a_rules_waits_for_both(ana, configure):
    configure(BY_CUSTOMER)
    first, second = send(ana, b"1"), send(ana, b"2", None, path="/relay/shop/customers/7")
    both = send(ana, b"3", path="/relay/shop/customers/7")
    shown = ana.get(f"{API}{both}/").json()
    assert (shown["order_keys"], shown["waits_for"]) == (["k", "customer:7"], [first, second])

    sender, claims = claim_due()
    for claim, next_ones in zip(claims, [[], [both]], strict=True):
        sender.finished(claim, AttemptResult(Outcome.ACCEPTED, 1, 200))
        assert [str(each.delivery.id) for each in sender.step(["default"])] == next_ones


def test_an_unknown_delivery_holds_its_key_until_it_is_settled_and_the_admin_says_so(
    ana, upstream, admin_client
):
    upstream.script(ORDERS, Reply(500), Reply(200))
    first, second = send(ana, b"1", "<k>", method="POST"), send(ana, b"2", "<k>")
    send(ana, b"3", "other", method="POST")
    drain()
    assert states() == ["unknown", "pending", "delivered"]

    waiting, holding = (admin_client.get(f"{PAGE}{id}/change/").text for id in (second, first))
    assert "Waits for another delivery with the order key &lt;k&gt;" in waiting
    assert f"{PAGE}{first}/change/" in waiting
    assert "Holds back 1 " in holding
    assert [each["id"] for each in command("list", "--order-key", "<k>", "--json")] == [second, first]

    command("settle", first, "--as", "delivered")
    drain()
    assert states() == ["delivered"] * 3


def test_a_repeated_idempotency_key_takes_no_second_turn(ana, upstream):
    upstream.script(ORDERS, Reply(200))
    for key in "aab":
        ana.send(key=key, body=key, headers={"Seawall-Order-Key": "k"})

    drain()

    assert bodies(upstream) == [b"a", b"b"]


@pytest.mark.parametrize("key", ["", " ", "x" * 256, "a\x7fb"])
def test_an_unusable_order_key_is_refused(ana, key):
    assert ana.send(headers={"Seawall-Order-Key": key}).json()["code"] == "bad_order_key"


def test_a_replay_that_nothing_has_overtaken_takes_its_former_place(ana, configure, upstream):
    configure(delivery={"delay": 60})
    upstream.script(ORDERS, Reply(400), Reply(400), Reply(429), Reply(200))
    for body in (b"1", b"2", b"3"):
        send(ana, body)
    drain()

    command("replay", "--state", "failed")
    drain(ahead="2m")

    assert bodies(upstream) == [b"1", b"2", b"3"] * 2


@pytest.fixture
def overtaken(ana, upstream):
    upstream.script(ORDERS, Reply(400), Reply(200))
    first, _ = send(ana, b"old"), send(ana, b"new")
    drain()
    return first


@pytest.mark.parametrize(
    "replay",
    [
        lambda olga, id, **consent: post(olga, f"{API}{id}/replay/", **consent),
        lambda olga, id, **consent: post(olga, f"{API}replay/", ids=[id], **consent),
        lambda olga, id, **consent: command(
            "replay", "--upstream", "shop", *["--out-of-order"] * len(consent)
        ),
    ],
)
def test_an_overtaken_delivery_is_replayed_only_with_consent(olga, overtaken, upstream, replay):
    replay(olga, overtaken)
    assert (drain(), states()) == (0, ["failed", "delivered"])

    replay(olga, overtaken, out_of_order=True)
    drain()

    assert bodies(upstream) == [b"old", b"new", b"old"]
    assert not Turn.objects.exclude(state="done").exists()


def test_the_admin_asks_for_that_consent(overtaken, admin_client):
    url = f"{PAGE}{overtaken}/change/"
    question = admin_client.post(url, {"action": "replay"})
    assert "would arrive after a later write" in question.text

    assert "1 left as it was" in confirm(admin_client, url, question, "yes")
    assert "Replayed out of order by admin" in confirm(admin_client, url, question, "out-of-order")


def test_it_stays_overtaken_when_the_later_write_has_been_pruned(olga, overtaken):
    Delivery.objects.filter(state="delivered").update(finished_at=timezone.now() - timedelta(days=8))
    assert retention.prune(timezone.now()) == 1

    assert post(olga, f"{API}{overtaken}/replay/").json()["code"] == "overtaken"


acts = st.tuples(
    st.sampled_from(["store", "store", "claim", "answer", "answer", "cancel", "replay", "settle", "resend"]),
    st.integers(0, 11),
)


@settings(
    max_examples=40,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(st.lists(acts, min_size=15, max_size=40))
def test_whatever_happens_a_key_has_one_attempt_at_a_time_in_order_and_never_sticks(db, configure, acts):
    configure(BY_CUSTOMER, breaker=False)
    keys, processed = {}, []  # By delivery, in the order stored; and those that may have been processed.

    def claim():
        for destination in sender.destinations.values():
            destination.not_before = 0
        claims = sender.step(["default"], ahead=timedelta(hours=1))
        while sender.has_more:
            claims += sender.step(["default"], ahead=timedelta(hours=1))
        for claim in claims:
            id, order = claim.delivery.id, list(keys)
            rivals = {other for other in keys if other != id and keys[other] & keys[id]}
            assert not rivals & {each.delivery.id for each in sender.in_flight - {claim}}
            assert not [
                other for other in processed if other in rivals and order.index(other) > order.index(id)
            ]

    def answer(claim, outcome):
        sender.finished(claim, AttemptResult(outcome, 1))
        processed.extend([claim.delivery.id] * (outcome in (Outcome.ACCEPTED, Outcome.UNCERTAIN)))

    with transaction.atomic():
        sender = Sender("test")
        for act, number in acts:
            rows, flying = (
                list(Delivery.objects.order_by("id")),
                sorted(sender.in_flight, key=lambda it: it.delivery.id),
            )
            if act == "store":
                own, path = [None, "a", "b"][number % 3], ["/notes", "/customers/1", "/x", "/y"][number % 4]
                method = "POST" if path == "/notes" else "PATCH"
                keys[deliver("shop", method, path, order_key=own).id] = {own, path} - {None, "/notes"}
            elif act == "answer" and flying:
                answer(flying[number % len(flying)], list(Outcome)[1 + number % 4])
            elif act == "settle" and rows:
                transitions.settle(rows[number % len(rows)], "test", arrived=True)
            elif act in ("cancel", "replay", "resend") and rows:
                getattr(transitions, act)(rows[number % len(rows)], "test")
            else:
                claim()
        for _ in range(2 * len(keys) + 2):
            for each in list(sender.in_flight):
                answer(each, Outcome.ACCEPTED)
            for unknown in Delivery.objects.filter(state="unknown"):
                transitions.settle(unknown, "test", arrived=True)
            Limiter.objects.update(probe_at=None)
            claim()

        assert set(states()) <= {"delivered", "failed", "cancelled"}
        assert not Turn.objects.exclude(state="done").exists()
        transaction.set_rollback(True)
