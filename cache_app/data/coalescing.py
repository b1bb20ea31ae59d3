"""Lets the callers of one process share one load of a key, which is called a flight.

The first caller is the flight's leader and runs the load. The others wait for its outcome.
"""

import time

from cache_app.data import failures
from cache_app.data.cache_writes import store_at_commit
from cache_app.data.entry import Found, decode
from cache_app.data.io_modes import IOMode
from cache_app.data.leader import lead, lead_in_background
from cache_app.data.load_context import inherit, is_loading
from cache_app.data.load_request import LoadRequest, run_loader
from cache_app.data.single_flight import Failed, Flight, Loaded, Outcome
from seawall.cancellation.scopes import Watch
from seawall.limits import thread_budget


def refresh(request: LoadRequest, previous: Found, mode: IOMode) -> None:
    flights = request.levels.flights
    flight, new = flights.join(request.key, request.tags, cold=False, affinity=mode.affinity())
    flight.background = True
    flights.leave(flight)
    if new and not lead_in_background(request, flight, _own_copy(request, previous), mode):
        flights.end(flight, None)


async def load_alone(
    request: LoadRequest, previous: Found | None, mode: IOMode, replaces: bool = False
) -> Found:
    snapshot = await request.levels.snapshot(mode)
    load = request.new_load(previous)
    found = await run_loader(request, load, mode)
    if load._stores and mode.sees_uncommitted():
        store_at_commit(request.levels, request.key, found, snapshot, request.rules.memory_ttl)
    elif replaces:
        await mode.io(request.levels.replace, request.key, found if load._stores else None, snapshot)
    elif load._stores:
        await request.store(found, snapshot, mode)
    return found


async def load_shared(request: LoadRequest, previous: Found | None, mode: IOMode) -> Found:
    flights, memory = request.levels.flights, request.levels.memory
    arrived, version = time.monotonic(), memory.version
    while True:
        flight, leads = flights.join(request.key, request.tags, previous is None, mode.affinity())
        if request.stand_in and not leads:
            flight.background = True  # The value is wanted, even if the leader's caller leaves.
            flights.leave(flight)
            return request.levels.served(request.stand_in)
        if mode.would_deadlock(flight.affinity):
            flights.leave(flight)
            break
        outcome = await _wait_for(request, flight, leads, previous, mode)
        if isinstance(outcome, Found):
            return outcome
        if outcome is None:
            if leads and isinstance(flight.own, Failed):
                raise flight.own.error
            continue
        if isinstance(outcome, Failed):
            # An outer loader may catch the error and return a value, which needs these tags.
            inherit(outcome.tags)
        if leads:
            if isinstance(outcome, Failed):
                raise outcome.error
            return outcome.found
        if not outcome.shares:
            break
        if isinstance(outcome, Failed):
            raise failures.copy_of(outcome.error)
        # The value may have been invalidated since it was last known to be current. A caller that is itself a
        # loader would store its result, so it assumes so even before it hears of a change.
        if arrived > outcome.current_at and (outcome.outdated or is_loading()):
            continue  # This caller may have come after the change. The next load begins after it.
        tags = outcome.found.entry.tags
        if version > outcome.version and memory.changed_since(outcome.version, request.key, tags):
            continue  # One of the value's tags was invalidated before the flight knew that it had that tag.
        if copy := _own_copy(request, outcome.found):
            return copy._replace(source="wait")
        break
    with thread_budget.hold("cache key", request.key):
        return await load_alone(request, previous, mode)


async def _wait_for(
    request: LoadRequest, flight: Flight, leads: bool, previous: Found | None, mode: IOMode
) -> Outcome | Found:
    """Wait for the flight, leading it if it is new. Returns a stale value after a soft timeout."""
    flights, rules = request.levels.flights, request.rules
    has_fallback = previous and previous.entry.within(
        request.reuse_of(previous).stale_if_error, time.monotonic()
    )
    soft_timeout = rules.soft_timeout if has_fallback else None
    # A leader that runs the loader itself cannot return early, but it stops counting as a waiter.
    leaving = Watch(lambda: flights.leave(flight))
    started = not leads
    try:
        with leaving, thread_budget.hold("cache key", request.key, retry_when=flight.outcome):
            if leads:
                started = True
                timed = soft_timeout is not None or rules.hard_timeout is not None
                own = _own_copy(request, previous)
                if not (timed and lead_in_background(request, flight, own, mode)):
                    await mode.start(lead(request, flight, own, mode), lambda: flights.end(flight, None))
            if not await mode.wait(flight.outcome, soft_timeout):
                if stale := await request.find_stale(mode):
                    flight.background = True
                    return stale
                await mode.wait(flight.outcome)
    finally:
        if not started:
            flights.end(flight, None)
        if not leaving.fired:
            flights.leave(flight)
    if leads and isinstance(flight.own, Loaded) and rules.hard_timeout is None:
        return flight.own
    return flight.outcome.result()


def _own_copy(request: LoadRequest, found: Found | None) -> Found | None:
    return None if found is None else decode(request.key, found.entry, found.source)
