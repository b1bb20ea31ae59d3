"""Several real processes around one real Redis."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from cache_app import current_load, data_cache, operations
from cache_app.data.levels import levels
from seawall import Cancelled, cancellation
from seawall.cancellation.scopes import Scope
from tests.cache_app.conftest import Loader
from tests.support.peer import Peer
from tests.support.waiting import eventually

SETUP = """
import time, redis
from concurrent.futures import ThreadPoolExecutor
from django.conf import settings
from cache_app import current_load, data_cache
from seawall.config import config
from seawall.redis import pubsub
control = redis.Redis.from_url(settings.CACHES["default"]["LOCATION"], socket_timeout=30)

def gated(then=lambda: "theirs"):
    def load():
        control.incr("loads")
        control.blpop("gate", 20)
        return then()
    return load

def outcome(load):
    try:
        return data_cache.get_or_set("k", load)
    except Exception as error:
        return [type(error).__name__, *error.args]

def crowd(load):
    with ThreadPoolExecutor(10) as pool:
        return list(pool.map(outcome, [load] * 10))
"""
SETTINGS = {"cache": {"lock_lease": 1}}


@pytest.fixture(scope="module")
def peers(redis_server):
    with ExitStack() as stack:
        started = [stack.enter_context(Peer(redis_server.url, SETTINGS)).send(SETUP) for _ in range(3)]
        for peer in started:
            peer.answer()
        yield started


@pytest.fixture(autouse=True)
def clean(redis, settings, peers):
    settings.SEAWALL = SETTINGS
    for peer in peers:
        peer.ask("data_cache.clear()")
    # A peer that heard of another's `clear` during the test would give up the lock of its load.
    heard = f"pubsub().current_until - config().redis.news_within > {time.monotonic()}"
    eventually(lambda: all(peer.ask(heard) for peer in peers))


def wanted_elsewhere(redis):
    return redis.exists("seawall:cache:1:w:k")


def all_waiting(redis, peers):
    """Each peer's leader polls with its own token, so wait until every one has been refused the lock."""
    eventually(lambda: redis.get("loads") and wanted_elsewhere(redis))
    with redis.monitor() as monitor:
        tokens = set()
        while len(tokens) < len(peers) - 1:
            words = monitor.next_command()["command"].split()
            if words[0] == "EVALSHA" and words[-2] == "300":
                tokens.add(words[-3])


def test_thirty_callers_in_three_processes_load_once_however_long_it_takes(redis, peers):
    for peer in peers:
        peer.send("crowd(gated())")
    all_waiting(redis, peers)
    holder, began = redis.get("seawall:cache:1:l:k"), time.monotonic()
    eventually(lambda: redis.get("seawall:cache:1:l:k") != holder or time.monotonic() > began + 1.5)
    redis.rpush("gate", 1)
    assert [peer.answer() for peer in peers] == [["theirs"] * 10] * 3
    assert redis.get("loads") == b"1"


def test_a_failure_is_shared_with_the_other_processes(redis, peers):
    for peer in peers:
        peer.send("crowd(gated(lambda: {}['gone']))")
    all_waiting(redis, peers)
    redis.rpush("gate", 1)
    assert [peer.answer() for peer in peers] == [[["KeyError", "gone"]] * 10] * 3
    assert redis.get("loads") == b"1"


def test_a_private_result_reaches_no_other_process(redis, peers):
    peers[0].send("outcome(gated(lambda: current_load().keep_private() or 'secret'))")
    eventually(lambda: redis.get("loads"))
    peers[1].send("outcome(lambda: 'own')")
    eventually(lambda: wanted_elsewhere(redis))
    redis.rpush("gate", 1)
    assert (peers[0].answer(), peers[1].answer()) == ("secret", "own")


def test_another_process_takes_over_from_a_holder_that_was_killed(redis, redis_server):
    with Peer(redis_server.url, SETTINGS) as doomed:
        doomed.ask(SETUP)
        doomed.send("outcome(gated())")
        eventually(lambda: redis.get("loads"))
    assert 0 < redis.pttl("seawall:cache:1:l:k") <= 1000
    with cancellation.after(10):
        assert data_cache.get_or_set("k", lambda: "mine") == "mine"


def test_a_frozen_holder_that_wakes_leaves_the_newer_value_alone(redis, peers):
    peers[0].send("outcome(gated())")
    eventually(lambda: redis.get("loads"))
    peers[0].process.suspend()
    try:
        assert data_cache.get_or_set("k", lambda: "newer") == "newer"
    finally:
        peers[0].process.resume()
    eventually(lambda: redis.exists("seawall:cache:1:l:k"))  # It has taken its lock back.
    redis.rpush("gate", 1)
    assert peers[0].answer() == "theirs"
    assert [peer.ask("data_cache.get('k')") for peer in peers] == ["newer"] * 3


def test_a_load_goes_on_for_a_waiter_in_another_process(redis, peers):
    load, caller = Loader(gate=True), Scope()

    def call():
        with Scope(parent=caller):
            data_cache.get_or_set("k", lambda: [load(), cancellation.sleep(0.3)][0])

    with ThreadPoolExecutor() as pool:
        here = pool.submit(call)
        assert load.started.wait(10)
        peers[0].send("outcome(lambda: 'loaded again')")
        eventually(lambda: wanted_elsewhere(redis))
        caller.cancel()
        load.gate.set()
        assert peers[0].answer() == "v1"
        assert isinstance(here.exception(), Cancelled)


@pytest.mark.parametrize(
    ("change", "then"),
    [
        ("invalidate('t')", None),
        ("delete('k')", None),
        ("expire('k')", None),
        ("set('k', 2)", 2),
        ("clear()", None),
    ],
)
def test_a_change_reaches_the_memory_of_another_process(peers, change, then):
    data_cache.set("k", 1, tags=["t"])
    eventually(lambda: data_cache.fetch("k", int).source == "memory")
    peers[0].ask(f"data_cache.{change}")
    time.sleep(0.1)  # The documented bound, which holds however busy this machine is.
    assert data_cache.get("k") == then


def test_a_process_that_was_frozen_serves_nothing_that_was_invalidated_meanwhile(peers):
    data_cache.set("k", "old", tags=["t"])
    eventually(lambda: peers[0].ask("data_cache.fetch('k', int).source") == "memory")
    peers[0].process.suspend()
    try:
        for number in range(300):  # A backlog for it to get through before it hears what matters.
            data_cache.delete(f"other{number}")
        data_cache.invalidate("t")
        peers[0].send("data_cache.get('k')")
        time.sleep(0.1)
    finally:
        peers[0].process.resume()
    assert peers[0].answer() is None


def test_an_invalidation_from_another_process_during_a_load_keeps_its_result_out(peers):
    def load():
        peers[0].ask("data_cache.invalidate('late')")
        current_load().tags.add("late")
        return "old"

    assert data_cache.get_or_set("k", load) == "old"
    assert (data_cache.get("k"), peers[0].ask("data_cache.get('k')")) == (None, None)


def test_a_failure_throttles_the_loaders_of_all_processes(peers):
    data_cache.set("k", "old", stale_if_error=60)
    data_cache.expire("k")
    assert (
        data_cache.get_or_set("k", Loader(error=OSError()), stale_if_error=60, retry_failed_after=60) == "old"
    )
    assert peers[0].ask("data_cache.get_or_set('k', lambda: 'new', stale_if_error=60)") == "old"


def test_statistics_are_summed_over_processes(redis, redis_server):
    with Peer(redis_server.url, {"redis": {"news_within": 10}}) as peer:
        peer.ask(SETUP)
        before = operations.stats()
        data_cache.get_or_set("k", Loader())
        peer.ask("[data_cache.get('k') for _ in range(4)]")
        eventually(lambda: operations.stats()["memory_hits"] - before["memory_hits"] >= 3)
    after = operations.stats()
    assert all(after[name] > before[name] for name in ("redis_hits", "misses", "loads"))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_has_its_own_connections_and_hears_invalidations(redis):
    data_cache.set("k", "parent's", tags=["t"])
    parent = levels()
    if (child := os.fork()) == 0:
        try:
            assert levels() is not parent
            eventually(lambda: data_cache.fetch("k", int).source == "memory")
            data_cache.set("child", "ready")
            eventually(lambda: data_cache.get("k") is None)
            os._exit(0)
        finally:
            os._exit(1)
    eventually(lambda: data_cache.get("child"))
    data_cache.invalidate("t")
    assert os.waitpid(child, 0)[1] == 0
