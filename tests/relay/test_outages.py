"""An outage is waited out, and one bad write stalls no other."""

import logging
from collections import Counter

import pytest
from django.db import connection

from jobs.testing import Clock, drain
from outbound.testing import Reply
from relay import deliver
from relay.deliveries import outages, transitions
from relay.deliveries.claims import Claiming
from relay.deliveries.http_attempt import AttemptResult
from relay.deliveries.sender import Sender
from relay.deliveries.states import Outcome
from relay.models import Attempt, Delivery, Limiter
from tests.relay.conftest import states
from tests.support.servers import free_port

pytestmark = [pytest.mark.django_db, pytest.mark.slow]


@pytest.fixture
def configure(configure):
    """Refused connections open the circuit, whose own clock a test cannot move."""
    return lambda delivery=None, **options: configure(
        delivery=delivery, **{"breaker": "url" not in options}, **options
    )


def store(count, method="PUT", path="/items"):
    return [deliver("shop", method, f"{path}/{number}").id for number in range(count)]


def pass_time(step, times):
    for _ in range(times):
        drain()
        Clock().advance(step)


@pytest.mark.parametrize("outage", ["refused", 503, 429])
def test_an_outage_uses_no_retries_and_its_backlog_goes_at_once_when_it_ends(configure, upstream, outage):
    settings = {"retries": 1, "delay": 30}
    upstream.script("*", Reply(200 if outage == "refused" else outage))
    configure(settings, **({"url": f"http://127.0.0.1:{free_port()}"} if outage == "refused" else {}))
    store(6)
    pass_time("1m", 12)
    assert (set(states()), Attempt.objects.count() > 12) == ({"pending"}, True)
    drain()  # Some now wait out a pause.

    configure(settings)
    upstream.script("*", Reply(200))

    Clock().advance(outages.MAX_PROBE_PAUSE)
    store(1, path="/new")
    drain()

    assert set(states()) == {"delivered"}


def test_a_write_is_given_up_after_three_days_of_outage_and_a_later_one_is_not(configure):
    configure({"delay": 30}, url=f"http://127.0.0.1:{free_port()}")
    store(2)
    pass_time("2h", 24)
    store(1, path="/later")
    pass_time("1h", 23)
    drain()
    assert set(states()) == {"pending"}

    pass_time("2h", 2)

    assert states() == ["failed", "failed", "pending"]
    assert Delivery.objects.last().detail.startswith("Given up after 3 d")


def test_two_failures_with_nothing_tried_between_them_are_not_one_outage(configure, upstream):
    configure({"delay": 30})
    upstream.script("*", Reply(503))
    store(8)
    drain()
    Clock().advance("9d")

    drain()

    assert set(states()) == {"pending"}


def test_a_write_that_waits_for_an_unknown_one_is_not_given_up(configure, upstream):
    configure({"give_up_after": "1h"})
    upstream.script("*", Reply(500))
    store(1, "PATCH"), store(1)
    pass_time("90m", 1)
    store(1, "POST", "/other")

    drain()

    assert states() == ["unknown", "pending", "unknown"]


def test_claims_whose_commit_failed_are_not_withdrawn_after_they_were_claimed_again(configure, monkeypatch):
    configure({"concurrency": 128})
    store(120, "POST")
    sender, accepted = Sender("test"), AttemptResult(Outcome.ACCEPTED, 1, 200)
    sent = [claim for _ in range(3) for claim in sender.step(["default"])]
    for claim in sent:
        sender.finished(claim, accepted)
    claim_all = Claiming.claim
    with monkeypatch.context() as patch:
        patch.setattr(Claiming, "claim", lambda *arguments: (claim_all(*arguments), 1 / 0))
        with pytest.raises(ZeroDivisionError):
            sender.step(["default"])

    for _ in range(20):
        sent += sender.step(["default"])

    assert sorted(Counter(claim.delivery.id for claim in sent).values()) == [1] * 120


def test_a_delayed_write_that_is_replayed_goes_before_later_ones(configure, upstream):
    configure()
    upstream.script("*", Reply(200))
    first = deliver("shop", "PUT", "/a", body="1", delay="1h")
    transitions.cancel(first, "test"), transitions.replay(first, "test")
    deliver("shop", "PUT", "/a", body="2")

    drain()

    assert [it.body for it in upstream.calls()] == [b"1", b"2"]


def test_a_backlog_that_is_merely_old_is_not_given_up(configure, upstream):
    configure({"delay": 30})
    upstream.script("*", Reply(503))
    store(8)
    Clock().advance("9d")

    drain()

    assert set(states()) == {"pending"}


@pytest.mark.parametrize("retries", [0, 1, 3])
def test_a_write_that_keeps_failing_while_others_succeed_fails_after_the_retries_it_was_stored_with(
    configure, upstream, retries
):
    configure({"retries": retries, "delay": 5})
    upstream.script("/v1/bad/0", Reply(500))
    upstream.script("*", Reply(200))
    store(1, "POST")
    [bad] = store(1, path="/bad")
    configure({"retries": 9, "delay": 5})

    for _ in range(6):
        pass_time("10m", 1)
        store(1, "POST")
        drain()

    assert Delivery.objects.values_list("state", "attempt_count").get(id=bad) == ("failed", retries + 1)


def test_an_hour_of_503s_leaves_few_posts_unknown(configure, upstream):
    configure({"delay": 5})
    upstream.script("*", Reply(503))
    store(100, "POST")

    pass_time(1, 16), pass_time(16, 34), pass_time(100, 31)  # The steps grow as the pauses do.

    assert 10 < Counter(states())["unknown"] <= 30
    upstream.script("*", Reply(200))
    pass_time(outages.MAX_RISK_PAUSE, 2)
    assert "pending" not in states()


def test_many_calls_that_fail_together_are_one_round(configure):
    configure({"concurrency": 12})
    store(30, "POST")
    sender = Sender("test")
    for claim in sender.step(["default"]):
        sender.finished(claim, AttemptResult(Outcome.UNCERTAIN, 1, 503))

    assert len(sender.step(["default"])) == 1
    assert Limiter.objects.values_list("unknown_rounds", "risk_at").get() == (1, None)


@pytest.mark.parametrize("before", [150, 75])
def test_good_writes_are_not_kept_waiting_by_many_that_always_fail(configure, upstream, before):
    configure({"delay": 60})
    upstream.script("*", lambda it: Reply(500 if "bad" in it.target else 200))
    store(before, path="/bad"), store(20, path="/good"), store(150 - before, path="/bad2")

    drain()

    assert Counter(states()) == {"delivered": 20, "pending": 150}


def test_the_newest_write_is_among_the_first_to_probe_an_upstream_that_seems_down(configure, upstream):
    configure({"delay": 60})
    upstream.script("*", lambda it: Reply(500 if "bad" in it.target else 200))
    store(30, path="/bad"), store(1, path="/good")

    drain()

    assert [it.target for it in upstream.calls()].index("/v1/good/0") <= 9


@pytest.mark.parametrize("headers", ["[]", '{"a": 1}'])
def test_a_row_that_cannot_be_loaded_is_named_and_stops_no_other(configure, upstream, caplog, headers):
    configure()
    upstream.script("*", Reply(200))
    bad, *_ = store(3, "POST")
    with connection.cursor() as cursor:
        cursor.execute("UPDATE seawall_relay_delivery SET headers = %s WHERE id = %s", [headers, bad.hex])
    sender = Sender("test")
    with pytest.raises((AttributeError, TypeError)):
        sender.step(["default"])

    with caplog.at_level(logging.ERROR):
        claims = sender.step(["default"])

    assert (len(claims), states()) == (2, ["pending", "running", "running"])
    assert f"Delivery {bad} to shop cannot be loaded" in caplog.text
    assert sender.step(["default"]) == []


def test_a_response_that_cannot_be_stored_loses_neither_its_outcome_nor_the_others(configure):
    configure()
    store(2, "POST")
    sender = Sender("test")
    for claim, headers in zip(sender.step(["default"]), [{"a": object()}, {}], strict=True):
        sender.finished(claim, AttemptResult(Outcome.ACCEPTED, 1, 200, headers, b""))
    with pytest.raises(TypeError):
        sender.step(["default"])

    sender.step(["default"])

    assert states() == ["delivered"] * 2


def test_a_sender_knows_only_the_upstreams_that_have_work(settings, upstream):
    settings.SEAWALL = {"upstreams": {f"u{n}": {"url": upstream.url, "relay": {}} for n in range(50)}}
    deliver("u7", "POST"), deliver("u8", "POST", delay="1h"), deliver("u9", "POST")
    sender = Sender("test")

    assert [claim.route.name for claim in sender.step(["default"])] == ["u7", "u9"]
    assert (set(sender.destinations), Limiter.objects.count()) == ({"u7", "u9"}, 2)
