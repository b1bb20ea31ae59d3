"""Each policy behaves the same for a session, a transport and an async transport."""

import asyncio
import gzip
import time

import httpx
import pytest
import requests
from django.core import checks

import outbound
from outbound import AttemptTimeout, CircuitOpen, ConnectionFailed, Overloaded, ResponseTooLarge, TotalTimeout
from outbound.testing import Reply
from seawall import Cancelled, cancellation
from seawall.testing import recording
from tests.outbound.callers import Caller, every_caller
from tests.outbound.proxy import Proxy

pytestmark = every_caller


def test_a_request_and_its_answer_pass_whole(call, configure, upstream):
    configure(url=f"{upstream.url}/v1", headers={"X-Key": "k"})
    upstream.script("*", Reply(201, gzip.compress(b"\xff made"), {"Content-Encoding": "gzip", "X-Id": "7"}))
    response = call("PUT", "/a%2Fb?x=1&x=2", b"\x00body", {"X-Mine": "yes"})
    assert (response.status_code, response.content, response.headers["X-Id"]) == (201, b"\xff made", "7")
    [sent] = upstream.calls()
    assert (sent.method, sent.target, sent.body) == ("PUT", "/v1/a%2Fb?x=1&x=2", b"\x00body")
    assert (sent.headers["X-Mine"], sent.headers["X-Key"]) == ("yes", "k")


@pytest.mark.parametrize("failure", [Reply(503), Reply(reset=True), Reply(body=b"whole", cut_after=2)])
@pytest.mark.parametrize(
    ("method", "headers", "honoured", "attempts"),
    [
        ("GET", None, False, 2),
        ("POST", None, True, 1),
        ("POST", {"Idempotency-Key": "1"}, False, 1),
        ("POST", {"Idempotency-Key": "1"}, True, 2),
    ],
)
def test_only_what_is_safe_is_repeated(
    call, configure, upstream, failure, method, headers, honoured, attempts
):
    configure(honours_idempotency_key=honoured)
    upstream.script("/", failure, Reply(200))
    [outcome] = call.at_once(1, method=method, headers=headers)
    assert len(upstream.calls()) == attempts
    assert (getattr(outcome, "status_code", None) == 200) == (attempts == 2)


def test_a_body_that_is_read_once_is_not_repeated(call, configure, upstream):
    configure(honours_idempotency_key=True)
    upstream.script("/", Reply(503), Reply(200))
    assert call("POST", "/", call.stream(b"a", b"b"), {"Idempotency-Key": "1"}).status_code == 503
    assert [it.body for it in upstream.calls()] == [b"ab"]


@pytest.mark.parametrize(
    "slow", [Reply(delay=60), Reply(drip_headers=0.05), Reply(body=b"x" * 9999, drip_body=0.05)]
)
@pytest.mark.parametrize(
    ("setting", "error"), [("attempt_timeout", AttemptTimeout), ("total_timeout", TotalTimeout)]
)
def test_a_slow_answer_ends_at_the_timeout_that_the_error_names(call, upstream, slow, setting, error):
    upstream.script("/", slow)
    with pytest.raises(error, match=setting) as raised:
        call(retry=False, **{setting: 0.3})
    assert isinstance(raised.value, requests.Timeout if call.kind == "session" else httpx.TimeoutException)


def test_the_surrounding_cancellation_ends_a_call(call, upstream):
    upstream.script("/", Reply(delay=60))
    with pytest.raises(Cancelled) as raised, cancellation.after(0.5):
        call()
    assert outbound.may_have_reached(raised.value)


def test_a_slow_read_is_hedged(call, upstream):
    upstream.script("/", Reply(delay=60), Reply(200, "second"))
    assert call(hedge={"delay": 0.2}, retry=False).text == "second"


def test_the_circuit_is_shared_with_the_other_callers(call, configure, upstream):
    configure(retry=False, breaker={"minimum_calls": 2, "open_for": 60})
    upstream.script("/", Reply(500))
    call(), call()
    for kind in ("session", "transport", "async_transport"):
        with pytest.raises(CircuitOpen):
            Caller(kind)()
    assert len(upstream.calls()) == 2


def test_calls_beyond_the_limit_are_refused(call, configure, upstream):
    configure(max_concurrency=2)
    upstream.script("/", Reply(delay=1.5))
    refused = [it for it in call.at_once(5) if isinstance(it, Overloaded)]
    assert (len(refused), len(upstream.calls())) == (3, 2)


def test_the_decoded_body_is_capped(call, upstream):
    upstream.script("/", Reply(body=gzip.compress(bytes(10**6)), headers={"Content-Encoding": "gzip"}))
    with pytest.raises(ResponseTooLarge):
        call(max_response_size="100KB")


def test_a_large_body_that_is_cut_off_is_an_error(call, upstream):
    upstream.script("/", Reply(body=bytes(10**6), cut_after=10**5))
    with pytest.raises(ConnectionFailed):
        call(retry=False)


def test_secrets_do_not_follow_a_redirect_to_another_origin(call, configure, upstream, other):
    configure(headers={"X-Key": "hunter2"}, query={"key": "hunter2"})
    upstream.script("/", Reply(302, headers={"Location": f"{other.url}/there"}))
    other.script("/there", Reply(200))
    assert call().status_code == 200
    assert [(it.target, it.headers["X-Key"]) for it in other.calls()] == [("/there", None)]


def test_connections_are_reused_and_attempts_are_counted(call, upstream):
    upstream.script("/", Reply(200))
    with recording() as seen:
        call.in_turn({}, {}, {})
    assert upstream.connections == 1
    assert [fields["outcome"] for name, fields in seen if name == "outbound.attempted"] == ["200"] * 3


def test_the_environments_proxy_is_used(call, upstream, monkeypatch):
    upstream.script("/", Reply(200, "through"))
    with Proxy() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert (call().text, len(proxy.requests)) == ("through", 1)


def plain_stage(call, send):
    with pytest.raises(RuntimeError):
        asyncio.get_running_loop()
    time.sleep(0.001)
    call.request.headers["X-Attempt"] = str(call.attempt)
    return send(call)


async def async_stage(call, send):
    call.request.headers["X-Attempt"] = str(call.attempt)
    return await send(call)


@pytest.mark.parametrize(
    ("stage", "notices"), [("plain_stage", ["seawall_outbound.I001"]), ("async_stage", [])]
)
def test_a_custom_stage_always_runs(call, configure, upstream, stage, notices):
    configure(pipeline=["retry", f"{__name__}.{stage}"])
    upstream.script("/", Reply(503), Reply(200))
    assert call().status_code == 200
    assert [it.headers["X-Attempt"] for it in upstream.calls()] == ["1", "2"]
    assert [
        it.id for it in checks.run_checks(databases=[]) if it.id.startswith("seawall_outbound")
    ] == notices
