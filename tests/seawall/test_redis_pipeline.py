"""Scripts that an event loop sends itself, against a real Redis."""

import asyncio
import os
import threading
import time

import pytest
import trustme
import uvloop
from asgiref.sync import async_to_sync

from seawall.cancellation.io_modes import ASYNC
from seawall.redis import RedisDown, Script, redis_client
from tests.conftest import caches_on
from tests.support.servers import RedisServer, free_port
from tests.support.waiting import eventually

ECHO = Script("return {ARGV[1], #ARGV[1], false, {-1, ''}, redis.status_reply('OK')}")
WRITE = Script("return redis.call('SET', 'k', ARGV[1])")


@pytest.fixture(autouse=True)
def patient(settings):
    settings.SEAWALL = {"redis": {"timeout": 10}}


@pytest.fixture
def hops(monkeypatch):
    """The functions that were handed to a thread."""
    seen, io = [], ASYNC.io
    monkeypatch.setattr(ASYNC, "io", lambda function, *rest: seen.append(function) or io(function, *rest))
    return seen


async def echo(text):
    first, *rest = await redis_client().run_in(ASYNC, ECHO, (), [text])
    assert rest == [len(first), None, [-1, b""], b"OK"]
    return first


def connect():
    """Leave an open connection for the loop to borrow."""
    redis_client().run(ECHO, (), ["warm"])


async def echo_all(texts):
    return await asyncio.gather(*map(echo, texts), return_exceptions=True)


TEXTS = [b"", b"\r\n$1\r\n", os.urandom(6_000_000), *(b"%d" % number for number in range(200))]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_each_of_many_scripts_gets_its_own_reply_without_a_thread(redis, hops, run):
    connect()
    assert run(echo_all(TEXTS)) == TEXTS
    assert not hops
    assert redis_client().run(ECHO, (), [TEXTS[2]])[0] == TEXTS[2]  # A thread can use the connection again.


def test_tls_a_password_and_a_database_are_used_on_the_loop_too(settings, tmp_path, hops):
    authority, port, own, trusted = trustme.CA(), free_port(), tmp_path / "own.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    authority.cert_pem.write_to_path(trusted)
    tls = ["--tls-port", port, "--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no"]
    with RedisServer(*tls, "--requirepass", "secret") as server:
        url = f"rediss://:secret@127.0.0.1:{port}/3?ssl_ca_certs={trusted}"
        settings.CACHES = {"default": caches_on(server)["default"] | {"LOCATION": url}}
        connect()
        redis_client().run(WRITE, (), ["by a thread"])
        assert asyncio.run(echo_all(TEXTS)) == TEXTS
        asyncio.run(redis_client().run_in(ASYNC, WRITE, (), ["by the loop"]))
        assert not hops
        assert redis_client().call(lambda client: client.get("k")) == b"by the loop"


def test_loops_that_last_for_one_request_open_no_connections(redis):
    connect()
    for _ in range(20):
        assert async_to_sync(echo)("a") == b"a"
    assert (len(redis_client()._idle), redis_client()._pipelines) == (1, {})


def test_a_cancelled_callers_reply_goes_to_nobody_else(redis):
    async def main():
        tasks = [asyncio.create_task(echo(text)) for text in "abc"]
        await asyncio.sleep(0)
        tasks[1].cancel()
        return await tasks[0], await tasks[2], await echo("d")

    connect()
    assert asyncio.run(main()) == (b"a", b"c", b"d")


def test_a_reply_that_a_closed_loop_left_unread_goes_to_nobody_else(own_redis):
    async def leave():
        task = asyncio.create_task(echo("left"))
        for _ in range(3):
            await asyncio.sleep(0)
        return task

    connect()
    own_redis.freeze()
    asyncio.run(leave())
    own_redis.thaw()
    assert asyncio.run(echo("next")) == b"next"
    assert not redis_client()._pipelines


@pytest.mark.parametrize("fault", ["restart", "forget scripts"])
def test_a_wipe_between_two_scripts_goes_unnoticed(own_redis, fault):
    connect()
    if fault == "restart":
        own_redis.kill()
        own_redis.start()
    else:
        redis_client().call(lambda client: client.script_flush())
    assert asyncio.run(echo_all([b"a", b"b"])) == [b"a", b"b"]
    assert redis_client().up


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_an_outage_fails_every_caller_and_opens_the_breaker(own_redis, settings, fault):
    async def keep_asking():
        """The first command must time out, though others keep following it."""
        tasks = [asyncio.create_task(echo("first"))]
        while not tasks[0].done():
            assert len(tasks) < 2000
            tasks.append(asyncio.create_task(echo("later")))
            await asyncio.wait(tasks[:1], timeout=0.01)
        return await asyncio.gather(*tasks, return_exceptions=True)

    settings.SEAWALL = {"redis": {"timeout": 0.5}}
    connect()
    getattr(own_redis, fault)()
    assert {type(outcome) for outcome in asyncio.run(keep_asking())} == {RedisDown}
    assert not redis_client().up
    (own_redis.start if fault == "kill" else own_redis.thaw)()
    eventually(lambda: redis_client().up)
    assert asyncio.run(echo_all([b"a", b"b"])) == [b"a", b"b"]


def test_a_primary_that_has_become_a_replica_opens_the_breaker(own_redis):
    redis_client().run(WRITE, (), ["a"])
    with RedisServer() as successor, own_redis.client() as client:
        client.replicaof("127.0.0.1", successor.port)
        with pytest.raises(RedisDown):
            asyncio.run(redis_client().run_in(ASYNC, WRITE, (), ["b"]))
        assert not redis_client().up


@pytest.mark.parametrize("turns", [1, 2], ids=["before sending", "after sending"])
def test_a_busy_loop_is_not_taken_for_a_frozen_redis(redis, settings, turns):
    async def main():
        task = asyncio.create_task(echo("a"))
        for _ in range(turns):
            await asyncio.sleep(0)
        time.sleep(0.6)
        return await task

    settings.SEAWALL = {"redis": {"timeout": 0.5}}
    connect()
    assert asyncio.run(main()) == b"a"


def test_a_child_that_is_forked_while_a_reply_is_due_leaves_it_to_the_parent(redis):
    def in_child():
        os._exit(asyncio.run(echo_all([b"child"] * 3)) != [b"child"] * 3)

    async def main():
        task = asyncio.create_task(echo("parent"))
        for _ in range(2):
            await asyncio.sleep(0)
        if not (child := os.fork()):
            threading.Thread(target=in_child).start()
            time.sleep(20)
            os._exit(2)
        return os.waitpid(child, 0)[1], await task

    connect()
    assert asyncio.run(main()) == (0, b"parent")
