import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import User

from cache_app import LoadFailed, LoadTimeout, current_load, data_cache
from cache_app.data import failures
from cache_app.data.levels import levels
from inbound.control import Control
from seawall import Cancelled, cancellation
from seawall.cancellation.scopes import Scope
from seawall.limits import thread_budget
from seawall.sql import commits
from tests.cache_app.conftest import Loader, waiters
from tests.support.waiting import eventually


@pytest.fixture(autouse=True, params=["with redis", "without redis"])
def either_way(request):
    if request.param == "with redis":
        request.getfixturevalue("redis")


@pytest.fixture
def pool():
    with ThreadPoolExecutor(30) as pool:
        yield pool


def ask(pool, load, count=1, scope=None, **options):
    """Start `count` callers of one key, and return once they are all waiting."""

    def call():
        with Scope(parent=scope):
            return data_cache.get_or_set("k", load, **options)

    before = waiters("k")
    futures = [pool.submit(call) for _ in range(count)]
    eventually(lambda: waiters("k") == before + count)
    return futures


def stale(**options):
    data_cache.set("k", "old", **options)
    data_cache.expire("k")


def test_simultaneous_threads_share_one_load(pool):
    load = Loader(gate=True)
    callers = ask(pool, load, 20)
    load.gate.set()
    assert {caller.result() for caller in callers} == {"v1"}
    assert load.calls == 1


def test_a_failed_load_is_shared_with_its_waiters_and_not_remembered(pool):
    load = Loader(gate=True, error=KeyError("gone"))
    callers = ask(pool, load, 10)
    load.gate.set()
    errors = [caller.exception() for caller in callers]
    assert {(type(error), error.args) for error in errors} == {(KeyError, ("gone",))}
    assert load.calls == 1
    assert data_cache.get_or_set("k", lambda: "back") == "back"


def test_a_private_result_reaches_no_waiter(pool):
    load = Loader(gate=True)

    def private():
        current_load().keep_private()
        return load()

    callers = ask(pool, private, 5)
    load.gate.set()
    assert sorted(caller.result() for caller in callers) == ["v1", "v2", "v3", "v4", "v5"]


def test_a_load_is_cancelled_only_when_its_last_waiter_leaves(pool):
    scopes, loading = [Scope(), Scope()], threading.Event()
    seen = []

    def load():
        loading.set()
        try:
            cancellation.sleep(20)
        except Cancelled:
            seen.append([scope.reason is not None for scope in scopes])
            raise

    callers = ask(pool, load, scope=scopes[0]) + ask(pool, load, scope=scopes[1])
    assert loading.wait(10)
    scopes[0].cancel()
    assert waiters("k") == 1
    assert not callers[0].done()
    scopes[1].cancel()
    assert [type(caller.exception(10)) for caller in callers] == [Cancelled, Cancelled]
    assert seen == [[True, True]]


def test_the_others_get_the_value_when_the_caller_who_began_the_load_leaves(pool):
    load, first = Loader(gate=True), Scope()
    [leader] = ask(pool, lambda: [load(), cancellation.check()][0], scope=first)
    [follower] = ask(pool, load)
    first.cancel()
    load.gate.set()
    assert (follower.result(), load.calls) == ("v1", 1)
    assert isinstance(leader.exception(), Cancelled)


def lead_for(pool, control, load):
    def view():
        with control.scope, commits.reporting_to(control):
            return data_cache.get_or_set("k", load)

    return pool.submit(view)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_loader_that_has_written_runs_to_its_end_though_everybody_has_left(pool, is_nested):
    control, other, step = Control("GET", 30), Scope(), threading.Barrier(2, timeout=10)

    def load():
        step.wait(), step.wait()
        commits.begin_sending()
        step.wait(), step.wait()
        cancellation.check()
        return "finished"

    leader = lead_for(pool, control, (lambda: data_cache.get_or_set("inner", load)) if is_nested else load)
    step.wait()
    [follower] = ask(pool, load, scope=other)
    flight = levels().flights._by_key["k"]
    control.client_left()
    step.wait(), step.wait()
    other.cancel()
    assert isinstance(follower.exception(10), Cancelled)
    levels().flights.cancel_if_abandoned(flight)  # With Redis, the lock's renewer does this a moment later.
    step.wait()
    assert leader.result(10) == "finished"


def test_a_commit_that_overtakes_the_cancellation_of_its_load_takes_it_back(pool):
    control = Control("GET", 30)

    def load():
        control.client_left()
        with pytest.raises(Cancelled):
            cancellation.sleep(20)
        commits.waiting_listener().committed()
        cancellation.check()
        return "finished"

    assert lead_for(pool, control, load).result(10) == "finished"


def test_a_views_own_deadline_stops_a_loader_that_has_written(pool):
    control = Control("GET", 30)
    control.set_deadline(30)

    def load():
        commits.begin_sending()
        control.set_deadline(0)
        cancellation.sleep(20)

    assert isinstance(lead_for(pool, control, load).exception(10), Cancelled)


def test_a_waiter_obeys_its_own_deadline(pool):
    load = Loader(gate=True)
    [leader] = ask(pool, load)
    with pytest.raises(Cancelled), cancellation.after(0.05):
        data_cache.get_or_set("k", load)
    load.gate.set()
    assert leader.result() == "v1"


CHANGES = {
    "invalidate": lambda: data_cache.invalidate("t"),
    "delete": lambda: data_cache.delete("k"),
    "expire": lambda: data_cache.expire("k"),
    "clear": data_cache.clear,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_load_that_began_before_a_change_is_not_stored_nor_waited_for(pool, change):
    old = Loader(gate=True)
    [early] = ask(pool, old, tags=["t"])
    assert old.started.wait(10)
    CHANGES[change]()
    assert data_cache.get_or_set("k", lambda: current_load().skip_store() or "new", tags=["t"]) == "new"
    old.gate.set()
    assert early.result() == "v1"
    assert data_cache.get("k") is None


def test_a_set_during_a_load_wins(pool):
    old = Loader(gate=True)
    [early] = ask(pool, old)
    assert old.started.wait(10)
    data_cache.set("k", "set")
    old.gate.set()
    early.result()
    assert data_cache.get("k") == "set"


def test_a_tag_chosen_by_the_loader_guards_the_load_too(pool):
    load = Loader(gate=True)

    def tagging():
        value = load()
        current_load().tags.add("late")
        return value

    [early] = ask(pool, tagging)
    assert load.started.wait(10)
    data_cache.invalidate("late")
    [late] = ask(pool, tagging)
    load.gate.set()
    assert (early.result(), late.result(), data_cache.get("k")) == ("v1", "v2", "v2")


def test_stale_if_error_serves_the_old_value_and_throttles_the_loader():
    stale(stale_if_error=60)
    load = Loader(error=OSError())
    results = [data_cache.fetch("k", load, stale_if_error=60, retry_failed_after=1) for _ in range(5)]
    assert {(result.value, result.stale) for result in results} == {("old", True)}
    assert load.calls == 1
    assert eventually(lambda: data_cache.get_or_set("k", lambda: "new", stale_if_error=60) == "new")


def test_a_caller_who_did_not_ask_for_stale_values_gets_the_error():
    stale(stale_if_error=60)
    assert data_cache.get("k") is None
    with pytest.raises(OSError, match="down"):
        data_cache.get_or_set("k", Loader(error=OSError("down")))


@pytest.mark.parametrize("change", ["delete", "invalidate", "clear"])
def test_a_removed_entry_is_no_fallback_even_for_a_load_under_way(change):
    stale(stale_if_error=60, tags=["t"])

    def load():
        CHANGES[change]()
        raise OSError("down")

    with pytest.raises(OSError, match="down"):
        data_cache.get_or_set("k", load, stale_if_error=60)


def test_stale_while_revalidate_answers_at_once_and_refreshes_once():
    stale(stale_while_revalidate=60)
    load = Loader(gate=True)
    assert {data_cache.get_or_set("k", load, stale_while_revalidate=60) for _ in range(5)} == {"old"}
    load.gate.set()
    assert eventually(lambda: data_cache.get("k")) == "v1"
    assert load.calls == 1


def test_refresh_ahead_replaces_a_value_before_any_caller_misses():
    load = Loader()
    data_cache.get_or_set("k", load, ttl=20, refresh_ahead=0.01)
    results = []

    def refreshed():
        results.append(data_cache.fetch("k", load, ttl=20))
        return results[-1].value == "v2"

    eventually(refreshed)
    assert all(result.hit and not result.stale for result in results)


def test_a_soft_timeout_serves_the_stale_value_and_lets_the_load_finish():
    stale(stale_if_error=60)
    load = Loader(gate=True)
    result = data_cache.fetch(
        "k", lambda: [load(), cancellation.check()][0], stale_if_error=60, soft_timeout=0.05
    )
    assert (result.value, result.stale) == ("old", True)
    load.gate.set()
    assert eventually(lambda: data_cache.get("k")) == "v1"


def test_a_soft_timeout_without_a_stale_value_waits():
    assert (
        data_cache.get_or_set("k", lambda: time.sleep(0.1) or "slow", stale_if_error=60, soft_timeout=0.01)
        == "slow"
    )


def test_a_hard_timeout_frees_the_caller_and_the_key_from_a_loader_that_ignores_it():
    load = Loader(gate=True)
    with pytest.raises(LoadTimeout):
        data_cache.get_or_set("k", load, hard_timeout=0.3)
    assert data_cache.get_or_set("k", lambda: "next") == "next"
    load.gate.set()


def test_a_hard_timeout_cancels_the_loader_and_falls_back():
    stale(stale_if_error=60)
    stopped = threading.Event()

    def load():
        try:
            cancellation.sleep(20)
        finally:
            stopped.set()

    assert data_cache.get_or_set("k", load, hard_timeout=0.3, stale_if_error=60) == "old"
    assert stopped.wait(10)


def test_waiters_give_up_on_a_hung_load_while_its_own_caller_still_gets_the_value(settings, pool):
    settings.SEAWALL = {"cache": {"max_wait": 1}}
    load = Loader(gate=True)
    [leader], [follower] = ask(pool, load), ask(pool, load)
    assert isinstance(follower.exception(10), LoadTimeout)
    load.gate.set()
    assert leader.result() == "v1"


def test_one_key_holds_at_most_its_share_of_request_threads(pool):
    budget, load = thread_budget.ThreadBudget(4), Loader(gate=True)

    def request():
        thread_budget.current.set(thread_budget.RequestThread(budget))
        return data_cache.get_or_set("k", load)

    callers = [pool.submit(request) for _ in range(3)]
    eventually(lambda: waiters("k") == 3 and load.started.is_set())
    refusal = pool.submit(request).exception(10)
    assert isinstance(refusal, thread_budget.OverBudget)
    load.gate.set()
    assert {caller.result() for caller in callers} == {"v1"}
    assert refusal.retry_when.done()


def test_tasks_and_threads_share_one_load_without_blocking_the_loop(pool):
    load = Loader(gate=True)

    async def main():
        tasks = [asyncio.create_task(data_cache.aget_or_set("k", load)) for _ in range(10)]
        thread = pool.submit(data_cache.get_or_set, "k", load)
        async with asyncio.timeout(10):
            while waiters("k") < 11:
                await asyncio.sleep(0.01)
        load.gate.set()
        return {*await asyncio.gather(*tasks), await asyncio.wrap_future(thread)}

    assert (asyncio.run(main()), load.calls) == ({"v1"}, 1)


def test_cancelling_the_task_that_began_a_load_spares_the_others_and_cancelling_all_ends_it():
    async def main():
        started, gate, ended = asyncio.Event(), asyncio.Event(), []

        async def load():
            started.set()
            try:
                await gate.wait()
            except asyncio.CancelledError:
                ended.append("cancelled")
                raise
            ended.append("finished")
            return "value"

        alone = asyncio.create_task(data_cache.aget_or_set("alone", load))
        await started.wait()
        alone.cancel()
        while not ended:
            await asyncio.sleep(0.01)
        started.clear()
        first = asyncio.create_task(data_cache.aget_or_set("k", load))
        await started.wait()
        second = asyncio.create_task(data_cache.aget_or_set("k", load))
        while waiters("k") < 2:
            await asyncio.sleep(0.01)
        first.cancel()
        await asyncio.wait([first])
        gate.set()
        return await second, ended

    assert asyncio.run(asyncio.wait_for(main(), 20)) == ("value", ["cancelled", "finished"])


def test_an_async_refresh_runs_on_the_callers_loop():
    stale(stale_while_revalidate=60)

    async def main():
        loop = asyncio.get_running_loop()

        async def load():
            return asyncio.get_running_loop() is loop

        assert await data_cache.aget_or_set("k", load, stale_while_revalidate=60) == "old"
        while (value := await data_cache.aget("k")) is None:
            await asyncio.sleep(0.01)
        return value

    assert asyncio.run(asyncio.wait_for(main(), 20)) is True


def test_the_async_twins_write_and_remove():
    async def load_many(keys):
        return dict.fromkeys(keys, 5)

    async def main():
        for key in "abcd":
            await data_cache.aset(key, 1, tags=[key])
        await data_cache.adelete("a")
        await data_cache.aexpire("b")
        await data_cache.ainvalidate("c")
        seen = await data_cache.aget_or_set_many(list("abcd"), load_many)
        await data_cache.aclear()
        return seen, (await data_cache.afetch("d", lambda: asyncio.sleep(0, "again"))).value

    assert asyncio.run(main()) == ({"a": 5, "b": 5, "c": 5, "d": 1}, "again")
    assert not levels().flights._by_key


def test_an_error_passes_between_processes_by_class_and_plain_attributes_only():
    error = User.DoesNotExist("no such user")
    error.status, error.request = 404, {"Authorization": "hunter2"}
    description = failures.describe(error)
    rebuilt = failures.rebuild(description)
    assert b"hunter2" not in description
    assert (type(rebuilt), str(rebuilt), rebuilt.status) == (User.DoesNotExist, "no such user", 404)
    assert isinstance(failures.rebuild(b'["nowhere", "Error", [], {}]'), LoadFailed)
