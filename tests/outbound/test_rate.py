import time

import pytest

from outbound import RateLimited, session
from outbound.testing import Reply
from tests.outbound.callers import every_caller
from tests.support.peer import Peer


@pytest.fixture(params=["with redis", "no redis"])
def any_redis(request):
    if request.param == "with redis":
        request.getfixturevalue("redis")


@every_caller
def test_calls_wait_their_turn(call, any_redis, configure, upstream):
    configure(rate="5/s")
    upstream.script("/", Reply(200))
    started = time.monotonic()
    assert [it.status_code for it in call.at_once(11)] == [200] * 11
    assert time.monotonic() - started >= 2


@every_caller
def test_a_call_whose_turn_is_after_its_deadline_is_refused_unsent(call, any_redis, configure, upstream):
    configure(rate="2/h", breaker={"minimum_calls": 1})
    upstream.script("/", Reply(200))
    refused = [it for it in call.at_once(6, method="POST") if isinstance(it, RateLimited)]
    assert (len(refused), len(upstream.calls())) == (4, 2)
    assert all(it.retry_after > 3000 and not it.may_have_reached for it in refused)


def test_each_retry_takes_a_turn(configure, upstream):
    configure(rate="2/h")
    upstream.script("/", Reply(503))
    with pytest.raises(RateLimited, match="status 503"):
        session("api").get("/")
    assert len(upstream.calls()) == 2


@every_caller
@pytest.mark.parametrize("shared", [True, False])
def test_a_429_holds_back_every_caller_only_if_asked(call, any_redis, configure, upstream, shared):
    configure(share_retry_after=shared)
    upstream.script("/", Reply(429, headers={"Retry-After": "600"}), Reply(200))
    assert session("api").get("/").status_code == 429
    [outcome] = call.at_once(1)
    assert (isinstance(outcome, RateLimited), len(upstream.calls())) == (shared, 1 if shared else 2)


def test_processes_share_the_rate(redis, redis_server, configure, upstream):
    settings = configure(rate="5/h")
    upstream.script("/", Reply(200))
    calls = """
        import contextlib, outbound
        for _ in range(5):
            with contextlib.suppress(outbound.RateLimited):
                outbound.session("api").get("/")
    """
    with Peer(redis_server.url, settings) as one, Peer(redis_server.url, settings) as two:
        for peer in [one.send(calls), two.send(calls)]:
            peer.answer()
    assert len(upstream.calls()) == 5
