"""The work of a flight's leader: become the cluster's one loader of the key, or wait for the one that is."""

import asyncio
import contextvars
import time
from concurrent.futures import Future

from django.db import connections

from cache_app import events
from cache_app.data import failures, transactions
from cache_app.data.entry import Found
from cache_app.data.levels import Ticket
from cache_app.data.loading import LoadRequest, run_loader, store_at_commit
from cache_app.data.locks import POLL_EVERY, TOKEN_LENGTH, ClusterLock
from cache_app.data.runners import BLOCKING, Runner
from cache_app.data.single_flight import Failed, Flight, Loaded, Outcome
from cache_app.errors import LoadTimeout
from seawall import Cancelled
from seawall.cancellation import timers
from seawall.errors import Reason
from seawall.limits import thread_budget
from seawall.processes.state import start_thread
from seawall.redis import RedisDown

# What a holder that stored nothing leaves for the processes that waited.
_FAILED, _UNSTORED = b"!", b"-"


async def lead(order: LoadRequest, flight: Flight, previous: Found | None, runner: Runner) -> None:
    """Settles the flight, whatever happens."""
    flights = order.levels.flights
    limit = order.rules.hard_timeout or order.levels.config.max_wait

    def give_up() -> None:
        # A loader that ignores its cancellation cannot be stopped, but it need not hold the key.
        order.levels.memory.hold_off(order.key, time.monotonic() + order.rules.retry_failed_after)
        lock.parting = _FAILED + failures.describe(order.timed_out(limit)), order.rules.retry_failed_after
        flights.supersede(flight)
        flight.settle(Failed(order.timed_out(limit)))
        if flight.unattended and order.rules.hard_timeout is None:
            flight.scope.cancel(Reason.DEADLINE)  # Nothing else would ever free its background thread.

    lock = flight.lock = ClusterLock(order.levels.locks, flight)
    timer = timers.call_at(time.monotonic() + limit, give_up)
    outcome: Outcome = None
    try:
        with flight.scope:
            turn = await _take_turn(order, lock, runner)
            outcome = await _load(order, lock, turn, previous, runner) if isinstance(turn, Ticket) else turn
    except Cancelled:
        pass  # Nobody waits for it any more.
    except Exception as error:
        outcome = Failed(error)
    except BaseException as error:
        flight.own = Failed(error, shares=False)  # The waiters start again, but its own caller must not.
        raise
    finally:
        timer.cancel()
        flight.own = flight.own or outcome
        flights.end(flight, outcome)
        # The keeper releases the lock, even one that is granted later: this task may be unable to wait.
        flight.superseded = True
        if lock.held:
            lock.poke()


def lead_in_background(order: LoadRequest, flight: Flight, previous: Found | None, runner: Runner) -> bool:
    """Lead on a thread of its own. False if all the background threads are taken."""
    if not order.levels.background.acquire(blocking=False):
        return False
    threaded = order._replace(loader=runner.for_thread(order.loader))

    def run() -> None:
        thread_budget.current.set(None)
        try:
            BLOCKING.run(lead(threaded, flight, previous, BLOCKING))
        except asyncio.CancelledError:
            pass  # The loader's event loop has ended.
        finally:
            order.levels.background.release()
            connections.close_all()

    context = contextvars.copy_context()
    start_thread("cache-load", lambda: context.run(run))
    return True


async def _take_turn(order: LoadRequest, lock: ClusterLock, runner: Runner) -> Ticket | Outcome:
    """A ticket if this process is to load; otherwise what another process's load came to."""
    levels, flight = order.levels, lock.flight
    holder: bytes | None = None
    awaited: bytes | None = None
    while not flight.outcome.done():
        mark, asked_at = levels.memory.mark, time.monotonic()
        flight.released = Future()
        try:
            if holder is None:
                await runner.io(lock.acquire)
            seen = await runner.io(levels.shared.begin, order.key, lock.token, 3 * POLL_EVERY)
        except RedisDown:
            found = levels.memory.recall(order.key)  # A flight may have ended since the caller looked.
            if found and asked_at < found.entry.refresh_at:
                return Loaded(found, mark)
            return Ticket(mark, None)
        found = levels.adopt(order.key, seen.entry, mark, order.rules.memory_ttl, order.shared)
        if found and asked_at < found.entry.refresh_at:
            return Loaded(found._replace(source="wait") if awaited else found, mark)
        if awaited and seen.outcome and seen.outcome.startswith(awaited):
            ending = seen.outcome[TOKEN_LENGTH:]
            if ending.startswith(_FAILED):
                return Failed(failures.rebuild(ending[1:]))
            return Ticket(mark, seen.stamp)  # Nothing was stored, so queueing again would gain nothing.
        if lock.held:
            return Ticket(mark, seen.stamp)
        if holder := seen.holder:
            # A holder in this process is a load that was given up, and its end is not ours to share.
            awaited = None if holder.startswith(levels.locks.signature) else holder
            await runner.wait(flight.released, POLL_EVERY)
    return None


async def _load(
    order: LoadRequest, lock: ClusterLock, ticket: Ticket, previous: Found | None, runner: Runner
) -> Outcome:
    levels, rules = order.levels, order.rules
    load = order.new_load(previous)
    try:
        try:
            found = await run_loader(order, load, runner)
        except Cancelled as stop:
            if lock.flight.scope.reason:
                raise
            raise LoadTimeout("A deadline inside the loader has passed.") from stop
    except Exception as error:
        shares = load._shares and _sees_only_committed(runner)
        if not shares:
            await runner.io(lock.release, _UNSTORED)
            return Failed(error, shares=False)
        if previous is not None:  # Callers may get the stale value and never see this error.
            events.load_failed(kind=events.kind_of(order.key), error=type(error).__name__)
        levels.memory.hold_off(order.key, time.monotonic() + rules.retry_failed_after)
        await runner.io(lock.release, _FAILED + failures.describe(error), rules.retry_failed_after)
        return Failed(error)
    if not _sees_only_committed(runner):  # The loader wrote inside the caller's transaction.
        if load._stores:
            store_at_commit(levels, order.key, found, ticket, rules.memory_ttl)
        load.keep_private()
    if load._stores:
        if ticket.stamp is None:  # Nothing will go to Redis, so nothing there would release the lock.
            await runner.io(lock.release, _UNSTORED)
        lock.hand_over()
        ticket.contested = lock.lapsed
        current = await runner.io(order.store, found, ticket, lock.token)
    else:
        await runner.io(lock.release, _UNSTORED)
        current = not levels.memory.changed_since(ticket.mark, order.key, found.entry.tags)
    return Loaded(found, ticket.mark, load._shares, outdated_from=None if current else ticket.taken_at)


def _sees_only_committed(runner: Runner) -> bool:
    return runner is not BLOCKING or transactions.visibility().committed_only
