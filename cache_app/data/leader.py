"""Runs a flight, which is the one load of a key that the callers in this process share.

Its leader takes the key's cluster lock and loads the value, or waits for the process that holds the lock.
"""

import asyncio
import contextvars
import time
from concurrent.futures import Future

from django.db import connections

from cache_app import events
from cache_app.data import failures
from cache_app.data.cache_writes import store_at_commit
from cache_app.data.entry import Found
from cache_app.data.io_modes import SYNC, IOMode
from cache_app.data.levels import Snapshot
from cache_app.data.load_request import LoadRequest, run_loader
from cache_app.data.loader_writes import finishing_after_a_write
from cache_app.data.locale import Locale
from cache_app.data.locks import POLL_EVERY, TOKEN_LENGTH, ClusterLock
from cache_app.data.single_flight import Failed, Flight, Loaded, Outcome
from cache_app.errors import LoadTimeout
from seawall import Cancelled
from seawall.cancellation import timers
from seawall.errors import Reason
from seawall.limits import thread_budget
from seawall.processes.state import start_thread
from seawall.redis import RedisDown

# A lock holder that stored nothing leaves one of these markers for the processes that waited.
_FAILED, _UNSTORED = b"!", b"-"


async def lead(request: LoadRequest, flight: Flight, previous: Found | None, mode: IOMode) -> None:
    """Load the key for all of the flight's waiters. The flight always gets an outcome."""
    flights = request.levels.flights
    limit = request.rules.hard_timeout or request.levels.config.max_wait

    def time_out() -> None:
        # A loader that ignores its cancellation cannot be stopped, but it need not hold the key.
        request.levels.memory.delay_retry(request.key, time.monotonic() + request.rules.retry_failed_after)
        lock.release_with = (
            _FAILED + failures.describe(request.timed_out(limit)),
            request.rules.retry_failed_after,
        )
        flights.supersede(flight)
        flight.settle(Failed(request.timed_out(limit)))
        if flight.background and request.rules.hard_timeout is None:
            flight.scope.cancel(Reason.DEADLINE)  # Nothing else would ever free its background thread.

    lock = flight.lock = ClusterLock(request.levels.locks, flight)
    timer = timers.call_at(time.monotonic() + limit, time_out)
    outcome: Outcome = None
    try:
        with finishing_after_a_write(flights, flight), flight.scope:
            turn = await _lock_or_wait(request, lock, mode)
            outcome = await _load(request, lock, turn, previous, mode) if isinstance(turn, Snapshot) else turn
    except Cancelled:
        pass  # Nobody waits for it any more.
    except Exception as error:
        outcome = Failed(error)
    except BaseException as error:
        flight.own = Failed(error, shares=False)  # Waiters retry, but the leader's caller must not.
        raise
    finally:
        timer.cancel()
        flight.own = flight.own or outcome
        flights.end(flight, outcome)
        flight.lock = None  # The two refer to each other, which would keep the value until a full collection.
        # This task may be unable to wait, so the renewer thread releases the lock, even one granted later.
        flight.superseded = True
        lock.release_later()


def lead_in_background(request: LoadRequest, flight: Flight, previous: Found | None, mode: IOMode) -> bool:
    """Run `lead` on a background thread.

    Return False if all those threads are taken, or if another thread would not know the caller's tenant.
    """
    if request.is_thread_bound or not request.levels.background.acquire(blocking=False):
        return False
    threaded, locale = request._replace(loader=mode.for_thread(request.loader)), Locale.current()

    def run() -> None:
        thread_budget.current.set(None)
        try:
            with locale.activated():
                if request.is_for_current_tenant():
                    SYNC.run(lead(threaded, flight, previous, SYNC))
                else:
                    # This thread does not know the tenant, so from now on callers load on their own threads.
                    request.levels.tenant_is_thread_bound = True
                    request.levels.flights.end(flight, None)
        except asyncio.CancelledError:
            pass  # The loader's event loop has ended.
        finally:
            request.levels.background.release()
            connections.close_all()

    context = contextvars.copy_context()
    start_thread("cache-load", lambda: context.run(run))
    return True


async def _lock_or_wait(request: LoadRequest, lock: ClusterLock, mode: IOMode) -> Snapshot | Outcome:
    """A snapshot if this process must load the key, or else the outcome of another process's load."""
    levels, flight = request.levels, lock.flight
    holder: bytes | None = None
    awaited: bytes | None = None
    while not flight.outcome.done():
        version, releases, asked_at = levels.memory.version, flight.releases, time.monotonic()
        try:
            # After a wait, read the key without taking its lock. Otherwise each waiting process in turn would
            # lock a key whose value is already stored.
            seen = await lock.begin(mode, take=holder is None)
        except RedisDown:
            found = levels.memory.recall(request.key)  # A flight may have ended since the caller looked.
            if found and asked_at < found.entry.refresh_at:
                return Loaded(found, version, asked_at)
            return Snapshot(version, None)
        found = levels.adopt(request.key, seen.entry, version, request.rules.memory_ttl, request.shared)
        if found and asked_at < found.entry.refresh_at:
            return Loaded(found._replace(source="wait") if awaited else found, version, asked_at)
        if awaited and seen.outcome and seen.outcome.startswith(awaited):
            ending = seen.outcome[TOKEN_LENGTH:]
            if ending.startswith(_FAILED):
                return Failed(failures.rebuild(ending[1:]))
            return Snapshot(version, seen.stamp)  # Nothing was stored, so queueing again would gain nothing.
        if lock.held:
            return Snapshot(version, seen.stamp)
        if (
            seen.holder
            and found
            and request.stand_in
            and found.entry.payload == request.stand_in.entry.payload
        ):
            flight.own = Loaded(levels.served(found), version, asked_at)
            return None
        if holder := seen.holder:
            # A holder in this process is a superseded load, so its outcome must not be shared.
            awaited = None if holder.startswith(levels.locks.token_prefix) else holder
            flight.released = Future()
            if flight.releases == releases:  # Otherwise the release has overtaken Redis's reply.
                await mode.wait(flight.released, POLL_EVERY)
    return None


async def _load(
    request: LoadRequest, lock: ClusterLock, snapshot: Snapshot, previous: Found | None, mode: IOMode
) -> Outcome:
    levels, rules = request.levels, request.rules
    load = request.new_load(previous)
    if request.stand_in:  # Only now is it known that the caller does not take it.
        levels.count("cache.misses")
    try:
        try:
            found = await run_loader(request, load, mode)
        except Cancelled as stop:
            if lock.flight.scope.reason:
                raise
            raise LoadTimeout("A deadline inside the loader has passed.") from stop
    except Exception as error:
        if not load._shares or mode.sees_uncommitted():
            await lock.release(mode, _UNSTORED)
            return Failed(error, shares=False)
        if previous is not None:  # Callers may get the stale value and never see this error.
            events.load_failed(kind=events.kind_of(request.key), error=type(error).__name__)
        levels.memory.delay_retry(request.key, time.monotonic() + rules.retry_failed_after)
        await lock.release(mode, _FAILED + failures.describe(error), rules.retry_failed_after)
        return Failed(error, tags=frozenset(load._inherited))
    if mode.sees_uncommitted():  # The loader wrote inside the caller's transaction.
        if load._stores:
            store_at_commit(levels, request.key, found, snapshot, rules.memory_ttl)
        load.keep_private()
    checked_at = snapshot.taken_at
    if load._stores:
        checked_at = time.monotonic()
        if snapshot.stamp is None:  # Nothing will go to Redis, so nothing there would release the lock.
            await lock.release(mode, _UNSTORED)
        lock.stop_renewing()
        snapshot.contested = lock.lapsed
        current = await request.store(found, snapshot, mode, lock.token)
        lock.in_doubt = False
    else:
        await lock.release(mode, _UNSTORED)
        current = not levels.memory.changed_since(snapshot.version, request.key, found.entry.tags)
    current_at = checked_at if current else snapshot.taken_at
    return Loaded(found, snapshot.version, current_at, load._shares, outdated=not current)
