"""`get_or_set` beyond a memory hit: what to serve, when to load, and what to do when the load fails."""

import time

from cache_app.data import failures, transactions
from cache_app.data.entry import Found, decode
from cache_app.data.leading import lead, lead_in_background
from cache_app.data.levels import Levels
from cache_app.data.load import refuse_recursion
from cache_app.data.loading import LoadRequest, run_loader, store_at_commit
from cache_app.data.runners import BLOCKING, Runner
from cache_app.data.single_flight import Failed, Flight, Loaded, Outcome
from seawall import cancellation
from seawall.cancellation.scopes import Watch
from seawall.limits import thread_budget


def as_seen_here(key: str, committed: Found | None) -> Found | None:
    """Lays the caller's uncommitted cache writes over what everybody else sees."""
    for overlay in transactions.overlays():
        if own := decode(key, overlay.own(key), "memory"):
            return own
        if committed and overlay.hides(key, committed.entry):
            committed = None
    return committed


def served(levels: Levels, found: Found) -> Found:
    fresh = time.monotonic() < found.entry.fresh_until
    levels.count(f"cache.{found.source}_hits" if fresh else "cache.stale_answers")
    return found


async def read(order: LoadRequest, found: Found | None, runner: Runner) -> Found:
    """`found` is what the caller saw in the cache."""
    levels, rules, now = order.levels, order.rules, time.monotonic()
    if found is not None and now < found.entry.refresh_at:
        return served(levels, found)
    refuse_recursion(order.key)
    private = runner is BLOCKING and not transactions.visibility().committed_only
    if found is not None:
        held_off = now < found.entry.retry_at
        if found.entry.within(0 if private else rules.stale_while_revalidate, now):
            if not (held_off or private):
                _refresh(order, found, runner)
            return served(levels, found)
        if held_off and found.entry.within(rules.stale_if_error, now):
            return served(levels, found)
    cancellation.check()
    levels.count("cache.misses")
    try:
        return await (_load_alone(order, found, runner) if private else _load_together(order, found, runner))
    except Exception:
        if found is not None and (stale := await _fallback(order, runner)):
            return stale
        raise


async def _fallback(order: LoadRequest, runner: Runner) -> Found | None:
    """Looks again, because the entry may have been deleted or invalidated during the wait."""
    if not order.rules.stale_if_error:
        return None
    found = await runner.io(order.look)
    if runner is BLOCKING:
        found = as_seen_here(order.key, found)
    if found is None or not found.entry.within(order.rules.stale_if_error, time.monotonic()):
        return None
    return served(order.levels, found)


def _refresh(order: LoadRequest, previous: Found, runner: Runner) -> None:
    flights = order.levels.flights
    flight, new = flights.join(order.key, order.rules.tags, cold=False, needs=runner.needs())
    flight.unattended = True
    flights.leave(flight)
    if new and not lead_in_background(order, flight, _own_copy(order, previous), runner):
        flights.end(flight, None)


async def _load_alone(order: LoadRequest, previous: Found | None, runner: Runner) -> Found:
    ticket = await runner.io(order.levels.ticket)
    load = order.new_load(previous)
    found = await run_loader(order, load, runner)
    if load._stores and runner is BLOCKING and not transactions.visibility().committed_only:
        store_at_commit(order.levels, order.key, found, ticket, order.rules.memory_ttl)
    elif load._stores:
        await runner.io(order.store, found, ticket)
    return found


async def _load_together(order: LoadRequest, previous: Found | None, runner: Runner) -> Found:
    flights, memory = order.levels.flights, order.levels.memory
    arrived, mark = time.monotonic(), memory.mark
    while True:
        flight, leads = flights.join(order.key, order.rules.tags, previous is None, runner.needs())
        if runner.would_hold_up(flight.needs):
            flights.leave(flight)
            break
        outcome = await _attend(order, flight, leads, previous, runner)
        if isinstance(outcome, Found):
            return outcome
        if outcome is None:
            if leads and isinstance(flight.own, Failed):
                raise flight.own.error
            continue
        if leads:
            if isinstance(outcome, Failed):
                raise outcome.error
            return outcome.found
        if not outcome.shares:
            break
        if isinstance(outcome, Failed):
            raise failures.copy_of(outcome.error)
        if outcome.outdated_from is not None and arrived > outcome.outdated_from:
            continue  # This caller may have come after the change. The next load begins after it.
        if mark > outcome.mark and memory.changed_since(outcome.mark, order.key, outcome.found.entry.tags):
            continue  # The flight was ending, and did not know that the value had the changed tag.
        if copy := _own_copy(order, outcome.found):
            return copy._replace(source="wait")
        break
    with thread_budget.hold("cache key", order.key):
        return await _load_alone(order, previous, runner)


async def _attend(
    order: LoadRequest, flight: Flight, leads: bool, previous: Found | None, runner: Runner
) -> Outcome | Found:
    """Wait for the flight, leading it if it is new. Returns a stale value after a soft timeout."""
    flights, rules = order.levels.flights, order.rules
    has_fallback = previous is not None and previous.entry.within(rules.stale_if_error, time.monotonic())
    patience = rules.soft_timeout if has_fallback else None
    # A leader that runs the loader itself cannot return early, but it stops counting as a waiter.
    leaving = Watch(lambda: flights.leave(flight))
    started = not leads
    try:
        with leaving, thread_budget.hold("cache key", order.key, eases=flight.outcome):
            if leads:
                started = True
                timed = patience is not None or rules.hard_timeout is not None
                own = _own_copy(order, previous)
                if not (timed and lead_in_background(order, flight, own, runner)):
                    await runner.start(lead(order, flight, own, runner), lambda: flights.end(flight, None))
            if not await runner.wait(flight.outcome, patience):
                if stale := await _fallback(order, runner):
                    flight.unattended = True
                    return stale
                await runner.wait(flight.outcome)
    finally:
        if not started:
            flights.end(flight, None)
        if not leaving.fired:
            flights.leave(flight)
    if leads and isinstance(flight.own, Loaded) and rules.hard_timeout is None:
        return flight.own
    return flight.outcome.result()


def _own_copy(order: LoadRequest, found: Found | None) -> Found | None:
    return None if found is None else decode(order.key, found.entry, found.source)
