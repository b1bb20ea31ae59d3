"""`get_or_set` beyond a memory hit: what to serve, when to load, and what to do when the load fails."""

import time

from cache_app.data.coalescing import load_alone, load_shared, refresh
from cache_app.data.entry import Found
from cache_app.data.io_modes import IOMode
from cache_app.data.load_context import refuse_recursion
from cache_app.data.load_request import LoadRequest
from cache_app.data.transactions import with_uncommitted
from seawall import cancellation
from seawall.errors import Cancelled, Reason


async def read(request: LoadRequest, mode: IOMode, overlaid: bool = False) -> Found:
    """Serve or load the key. `overlaid` means that the caller's transaction has uncommitted cache writes."""
    levels = request.levels
    found = None if levels.flights.is_cold(request.key) else await request.look(mode)
    if overlaid:
        found = with_uncommitted(request.key, found)
    reuse, now = request.reuse_of(found), time.monotonic()
    usable = None if reuse.alone else found
    if usable is not None and now < usable.entry.refresh_at:
        return levels.served(usable)
    refuse_recursion(request.key)
    private = mode.sees_uncommitted()
    if usable is not None:
        backing_off = now < usable.entry.retry_at
        can_refresh = not (private or request.is_thread_bound or reuse.in_foreground)
        if usable.entry.within(reuse.stale_while_revalidate if can_refresh else 0, now):
            if can_refresh and not backing_off:
                refresh(request, usable, mode)
            return levels.served(usable)
        if backing_off and usable.entry.within(reuse.stale_if_error, now):
            return levels.served(usable)
        if reuse.in_foreground and not private:
            has_failed = usable.entry.retry_at > usable.entry.stored_at
            if usable.entry.within(reuse.stale_if_error if has_failed else reuse.stale_while_revalidate, now):
                request = request._replace(stand_in=usable)
    try:
        cancellation.check()
        if request.stand_in is None:
            levels.count("cache.misses")
        if private or reuse.alone:
            return await load_alone(request, found, mode, reuse.replaces)
        return await load_shared(request, found, mode)
    except Exception:
        if found is not None and (stale := await request.find_stale(mode)):
            return stale
        raise
    except Cancelled as stop:
        if reuse.in_foreground and stop.reason is Reason.DEADLINE:
            with cancellation.shield():
                if stale := await request.find_stale(mode):
                    return stale
        raise
