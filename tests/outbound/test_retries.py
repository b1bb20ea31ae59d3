import io
import time
from email.utils import formatdate
from threading import Timer

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from outbound import AttemptTimeout, ConnectionFailed, retry_after, session
from outbound.pipeline.retry_policy import RetryBudget
from outbound.testing import Reply
from seawall import Cancelled, cancellation
from seawall.cancellation.scopes import Scope
from seawall.testing import recording
from tests.support.servers import free_port


def test_503_503_200_returns_200_after_three_attempts(upstream):
    upstream.script("/", Reply(503), Reply(503), Reply(200, body="ok"))
    assert (session("api").get("/").text, len(upstream.calls()), upstream.connections) == ("ok", 3, 1)


@pytest.mark.parametrize(
    "failure",
    [
        *(Reply(status) for status in (408, 429, 500, 599)),
        Reply(reset=True),
        Reply(body="cut short", cut_after=3),
        Reply(body="not gzip", headers={"Content-Encoding": "gzip"}),
        Reply(delay=20),
    ],
)
def test_a_read_is_retried_after_each_kind_of_passing_failure(upstream, failure):
    upstream.script("/", failure, Reply(body="ok"))
    assert session("api").get("/", timeout=0.5).text == "ok"


@pytest.mark.parametrize("status", [400, 404, 409])
def test_other_statuses_are_answers(upstream, status):
    upstream.script("/", Reply(status), Reply(200))
    assert session("api").get("/").status_code == status


def test_when_retries_run_out_the_last_response_is_returned(upstream):
    upstream.script("/", *(Reply(503, body=str(number)) for number in range(1, 9)))
    assert session("api").get("/").text == "4"
    assert session("api", retry={"retries": 1}).get("/").text == "6"
    assert session("api", retry=False).get("/").text == "7"


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
@pytest.mark.parametrize("failure", [Reply(503), Reply(429), Reply(reset=True)])
def test_a_write_that_was_sent_is_not_repeated(upstream, method, failure):
    upstream.script("/", failure, Reply(200))
    try:
        assert session("api").request(method, "/", headers={"Idempotency-Key": "7"}).status_code != 200
    except ConnectionFailed as error:
        assert error.may_have_reached  # noqa: PT017
    assert len(upstream.calls()) == 1


def test_the_methods_to_retry_are_configurable(upstream, configure):
    configure(retry={"delay": 0, "methods": ["put"]})
    upstream.script("/", Reply(503))
    session("api").put("/"), session("api").get("/")
    assert [call.method for call in upstream.calls()] == ["PUT"] * 4 + ["GET"]


def test_a_payment_answered_too_late_is_recorded_once(upstream, configure):
    configure(attempt_timeout=1, honours_idempotency_key=True)
    upstream.script("/pay", Reply(delay=3))
    with pytest.raises(AttemptTimeout) as raised:
        session("api").post("/pay", json={"cents": 100})
    assert (raised.value.may_have_reached, len(upstream.calls())) == (True, 1)


def test_with_an_honoured_key_the_payment_is_retried_under_the_same_key(upstream, configure):
    configure(attempt_timeout=1, honours_idempotency_key=True)
    upstream.script("/pay", Reply(delay=3), Reply(201))
    assert session("api").post("/pay", data=b"100", headers={"idempotency-key": "p7"}).status_code == 201
    assert [(call.headers["Idempotency-Key"], call.body) for call in upstream.calls()] == [("p7", b"100")] * 2


def test_the_key_counts_only_for_the_upstream_that_honours_it(other, configure):
    configure(honours_idempotency_key=True)
    other.script("/", Reply(503))
    session("api").post(other.url, headers={"Idempotency-Key": "p7"})
    assert len(other.calls()) == 1


def test_a_write_of_which_nothing_was_sent_is_retried(configure):
    configure(url=f"http://127.0.0.1:{free_port()}")
    with recording() as seen, pytest.raises(requests.ConnectionError) as raised:
        session("api").post("/", data=iter([b"untouched"]))
    assert not raised.value.may_have_reached
    assert [fields["cause"] for name, fields in seen if name == "outbound.attempted"] == ["refused"] * 4


def test_a_file_is_rewound_and_a_generator_is_never_resent(upstream, configure):
    configure(retry={"delay": 0, "methods": ["PUT"], "retries": 1})
    upstream.script("/", Reply(503))
    file = io.BytesIO(b"skip|file")
    file.read(5)
    session("api").put("/", data=file)
    session("api").put("/", data=iter([b"gene", b"rator"]))
    assert [call.body for call in upstream.calls()] == [b"file", b"file", b"generator"]


def test_retry_after_sets_the_pause(upstream):
    upstream.script("/", Reply(429, headers={"Retry-After": "0.3"}), Reply(200))
    started = time.monotonic()
    assert session("api").get("/").status_code == 200
    assert time.monotonic() - started >= 0.3


@pytest.mark.parametrize(("asked", "deadline"), [("20", 15), ("3600", 4000)])
def test_a_pause_past_the_deadline_or_the_longest_delay_is_not_taken(upstream, configure, asked, deadline):
    configure(total_timeout=False)
    upstream.script("/", Reply(503, headers={"Retry-After": asked}), Reply(200))
    with cancellation.after(deadline):
        assert session("api").get("/").status_code == 503


def test_cancellation_ends_a_pause(upstream, configure):
    configure(retry={"delay": 25})
    with Scope() as scope, pytest.raises(Cancelled):  # noqa: PT012
        upstream.script("/", lambda request: Timer(0.1, scope.cancel).start() or Reply(503))
        session("api").get("/")
    assert len(upstream.calls()) == 1


def response_with(value, **headers):
    response = requests.Response()
    response.headers.update({"Retry-After": value, **headers})
    return response


DATE = "Fri, 25 Dec 2026 10:00:00 GMT"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((text, 30) for text in ["30", " 30 ", "30.0", "30s", "30, 30", "1798192830", "1798192830000"]),
        ("Fri, 25 Dec 2026 10:00:30 GMT", 30),
        ("Friday, 25-Dec-26 10:00:30 GMT", 30),
        ("Fri Dec 25 10:00:30 2026", 30),
        ("2026-12-25T10:00:30Z", 30),
        ("Fri, 25 Dec 2026 09:00:00 GMT", 0),
        *((text, None) for text in ["", "soon", "-1", "1e9", "nan"]),
    ],
)
def test_retry_after_is_read_as_servers_send_it_and_by_their_clock(value, expected):
    assert retry_after(response_with(value, Date=DATE)) == expected


def test_a_date_is_measured_on_our_clock_when_the_server_gives_none():
    assert retry_after(response_with(formatdate(time.time() + 100, usegmt=True))) == pytest.approx(
        100, abs=10
    )


@given(st.text())
def test_no_retry_after_raises_or_is_negative(value):
    assert (retry_after(response_with(value)) or 0) >= 0


def test_the_budget_keeps_an_outage_from_being_multiplied(upstream, configure, monkeypatch):
    monkeypatch.setattr(RetryBudget, "REFILL_PER_SECOND", 0)
    monkeypatch.setattr(RetryBudget, "RESERVE", 10)
    configure(breaker=False, retry={"delay": 0})
    upstream.script("/", Reply(500))
    assert {session("api").get("/").status_code for _ in range(100)} == {500}
    assert 120 <= len(upstream.calls()) <= 100 + 10 + 20


@given(st.lists(st.tuples(st.floats(0, 2), st.booleans()), max_size=400))
def test_retries_never_exceed_the_reserve_the_refill_and_their_share_of_calls(steps):
    budget, now, calls, retries = RetryBudget(), 0.0, 0, 0
    for pause, is_call in steps:
        now += pause / 100
        budget.earn(0.2 * is_call)
        calls += is_call
        retries += sum(budget.spend(now) for _ in range(3))
        assert retries <= budget.RESERVE + now * budget.REFILL_PER_SECOND + 0.2 * calls + 1e-6


def test_a_slow_read_is_hedged_and_the_loser_is_stopped(upstream, configure):
    configure(hedge={"delay": 0.05}, attempt_timeout=False, total_timeout=60)
    upstream.script("/", Reply(delay=50, body="slow"), Reply(body="quick"))
    with recording() as seen:
        assert session("api").get("/").text == "quick"
    assert sorted(fields["outcome"] for name, fields in seen if name == "outbound.attempted") == [
        "200",
        "cancelled",
    ]


def test_a_failed_hedge_leaves_the_first_attempt_to_finish(upstream, configure):
    configure(hedge={"delay": 0.05}, retry=False)
    upstream.script("/", Reply(delay=0.5, body="first"), Reply(500))
    assert session("api").get("/").text == "first"


def test_a_quick_read_and_any_write_are_not_hedged(upstream, configure):
    upstream.script("/", Reply(), Reply(delay=0.2))
    session("api", hedge={"delay": 5}).get("/")
    session("api", hedge={"delay": 0}).post("/")
    assert len(upstream.calls()) == 2
