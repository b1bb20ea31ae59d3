"""Narrow windows, each held open on purpose."""

import asyncio
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import pytest
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from redis.connection import Connection

from cache_app import LoadTimeout, current_load, data_cache
from cache_app.data import lua
from cache_app.data.levels import levels
from cache_app.data.shared import Shared
from cache_app.data.single_flight import Flights
from seawall import Cancelled
from seawall.errors import Reason
from seawall.redis import RedisClient, RedisDown
from tests.cache_app.conftest import Loader, waiters
from tests.support.waiting import eventually

LOCK = "seawall:cache:1:l:k"


@pytest.fixture(autouse=True)
def impatient(redis, settings):
    settings.SEAWALL = {"cache": {"max_wait": 5, "lock_lease": 60}, "redis": {"timeout": 5}}


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def pause_before(monkeypatch, owner, name):
    pause, original = Loader(gate=True), getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: pause() and original(*arguments))
    return pause


def test_a_request_for_the_lock_that_arrives_after_its_event_loop_has_ended_is_refused(redis, monkeypatch):
    run, pause, answered = RedisClient.run, Loader(gate=True), threading.Event()

    def delayed(client, script, *arguments):
        if script is not lua.BEGIN:
            return run(client, script, *arguments)
        pause()
        try:
            return run(client, script, *arguments)
        finally:
            answered.set()

    async def main():
        task = asyncio.create_task(data_cache.aget_or_set("k", Loader()))
        await asyncio.to_thread(pause.started.wait, 10)
        task.cancel()

    monkeypatch.setattr(RedisClient, "_pipeline", lambda _: None)  # So that a thread sends it.
    monkeypatch.setattr(RedisClient, "run", delayed)
    asyncio.run(main())
    eventually(lambda: redis.keys("seawall:cache:1:x:*"))  # The release has overtaken it.
    pause.gate.set()
    assert answered.wait(10)
    assert not redis.exists(LOCK)


@pytest.mark.parametrize("sent", [False, True])
@pytest.mark.parametrize("script", [lua.BEGIN, lua.STORE, lua.RELEASE], ids=["begin", "store", "release"])
def test_no_lock_is_left_by_an_event_loop_that_ends_during_a_script(redis, monkeypatch, script, sent):
    run_in, reached = RedisClient.run_in, asyncio.Event()

    async def never_answered(client, mode, asked, *arguments):
        if asked is not script or reached.is_set():
            return await run_in(client, mode, asked, *arguments)
        if sent:
            await run_in(client, mode, asked, *arguments)
        reached.set()
        return await asyncio.Future()

    async def load():
        if script is lua.RELEASE:
            current_load().skip_store()

    async def main():
        task = asyncio.create_task(data_cache.aget_or_set("k", load))
        await reached.wait()
        return task

    monkeypatch.setattr(RedisClient, "run_in", never_answered)
    asyncio.run(main())
    eventually(lambda: not redis.exists(LOCK), timeout=5)


def test_a_lock_is_released_though_its_grant_never_arrived(redis, monkeypatch):
    begin = Shared.begin

    async def fail(*arguments):
        await begin(*arguments)
        assert redis.exists(LOCK)
        raise RedisDown("Redis failed.")

    monkeypatch.setattr(Shared, "begin", fail)
    assert data_cache.get_or_set("k", Loader()) == "v1"
    assert not redis.exists(LOCK)


def test_a_load_whose_task_is_cancelled_before_it_begins_passes_to_a_waiter(pool, monkeypatch):
    create_task, others = asyncio.create_task, []

    def cancelled_at_once(work, **options):
        others.append(pool.submit(data_cache.get_or_set, "k", lambda: "theirs"))
        eventually(lambda: waiters("k") == 2)
        monkeypatch.undo()
        task = create_task(work, **options)
        task.cancel()
        return task

    monkeypatch.setattr(asyncio, "create_task", cancelled_at_once)
    try:
        assert asyncio.run(asyncio.wait_for(data_cache.aget_or_set("k", lambda: "theirs"), 4)) == "theirs"
    finally:
        for flight in list(levels().flights._by_key.values()):
            levels().flights.end(flight, None)
    assert others[0].result(10) == "theirs"


@pytest.mark.parametrize("first", ["loads", "reads"])
def test_a_caller_who_comes_after_an_invalidation_gets_nothing_from_a_flight_that_is_ending(
    pool, monkeypatch, first
):
    def load():
        current_load().tags.add("t")
        return "old"

    if first == "reads":
        data_cache.set("k", "old", tags=["t"], memory_ttl=0)
        monkeypatch.setattr(Flights, "is_cold", lambda *_: True)  # It is stored just after the first look.
    pause = pause_before(monkeypatch, Flights, "end")
    early = pool.submit(data_cache.get_or_set, "k", load)
    assert pause.started.wait(10)
    data_cache.invalidate("t")
    late = pool.submit(data_cache.get_or_set, "k", lambda: "new")
    eventually(lambda: waiters("k") == 2)
    pause.gate.set()
    assert (early.result(), late.result()) == ("old", "new")


def test_a_loader_that_raises_cancellederror_is_not_run_again():
    calls = []

    async def load():
        calls.append(1)
        if len(calls) < 3:
            raise asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(data_cache.aget_or_set("k", load))
    assert len(calls) == 1


def test_a_private_load_that_meets_a_deadline_of_its_own_fails_no_waiter(pool):
    gated = Loader(gate=True, error=Cancelled(Reason.DEADLINE))
    first = pool.submit(data_cache.get_or_set, "k", lambda: current_load().keep_private() or gated())
    assert gated.started.wait(10)
    second = pool.submit(data_cache.get_or_set, "k", lambda: "own")
    eventually(lambda: waiters("k") == 2)
    gated.gate.set()
    assert second.result() == "own"
    assert isinstance(first.exception(), LoadTimeout)


async def as_under_asgi(main):
    async with ThreadSensitiveContext():
        return await main()


RUN = {
    "script": lambda main: asyncio.run(main()),
    "asgi": lambda main: asyncio.run(as_under_asgi(main)),
    "wsgi": lambda main: async_to_sync(main)(),
}


@pytest.mark.parametrize("where", ["sync thread", "event loop"])
@pytest.mark.parametrize("run", RUN)
def test_a_sync_call_does_not_wait_for_an_async_load_that_needs_its_thread(run, where):
    async def main():
        started, asked = asyncio.Event(), threading.Event()

        async def load():
            started.set()
            await asyncio.to_thread(asked.wait, 10)
            return await sync_to_async(lambda: "value")()

        def ask():
            asked.set()
            return data_cache.get_or_set("k", lambda: "value")

        task = asyncio.create_task(data_cache.aget_or_set("k", load))
        await started.wait()
        return [ask() if where == "event loop" else await sync_to_async(ask)(), await task]

    assert RUN[run](main) == ["value", "value"]


def test_a_signal_between_a_command_and_its_reply_never_gives_that_reply_to_the_next_call(monkeypatch):
    def interrupt(*_, **__):
        monkeypatch.undo()
        raise KeyboardInterrupt

    for key in "ab":
        data_cache.set(key, key, memory_ttl=0)
    assert data_cache.get("other") is None
    read, thread = Connection.read_response, threading.current_thread()
    monkeypatch.setattr(
        Connection,
        "read_response",
        lambda *args, **options: (interrupt if threading.current_thread() is thread else read)(
            *args, **options
        ),
    )
    with suppress(KeyboardInterrupt):
        data_cache.get("a")
    assert data_cache.get("b") == "b"


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("ending", ["stops", "cancels its tasks"])
def test_a_refresh_gives_its_thread_back_quietly_when_its_event_loop_ends(settings, ending):
    settings.SEAWALL = {"cache": {"max_wait": 0.5}, "redis": {"timeout": 5}}
    data_cache.set("k", "old", ttl=0, stale_while_revalidate=60)

    async def main():
        started = asyncio.Event()

        async def load():
            started.set()
            await asyncio.Event().wait()

        assert await data_cache.aget_or_set("k", load, stale_while_revalidate=60) == "old"
        await started.wait()

    with asyncio.Runner() as runner:
        runner.run(main())
        if ending == "cancels its tasks":
            runner.close()
        eventually(lambda: all(it.name != "seawall-cache-load" for it in threading.enumerate()), timeout=5)


def test_a_slow_reply_does_not_make_an_expired_entry_look_fresh(monkeypatch):
    data_cache.set("k", "old", stale_if_error=60)
    data_cache.expire("k")
    run, delays = RedisClient.run, iter([0.05, 0.2])

    def slow(*arguments):
        reply = run(*arguments)
        time.sleep(next(delays, 0))
        return reply

    monkeypatch.setattr(RedisClient, "run", slow)
    assert data_cache.get_or_set("k", lambda: "new") == "new"


def test_a_refresh_that_its_event_loop_drops_does_not_hold_the_key(monkeypatch):
    data_cache.set("k", "old", ttl=0, stale_while_revalidate=60)
    handed_over = threading.Event()

    def dropped(work, loop):
        work.close()
        handed_over.set()
        return Future()

    async def main():
        forever = asyncio.get_running_loop().create_future()
        await data_cache.aget_or_set("k", lambda: forever, stale_while_revalidate=60)
        await asyncio.to_thread(handed_over.wait, 10)

    monkeypatch.setattr(asyncio, "run_coroutine_threadsafe", dropped)
    asyncio.run(main())
    assert data_cache.get_or_set("k", lambda: "new") == "new"
