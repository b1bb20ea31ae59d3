"""`get_or_set` beyond a memory hit: what to serve, when to load, and what to do when the load fails."""

import time

from cache_app.data.coalescing import load_alone, load_shared, refresh
from cache_app.data.entry import Found
from cache_app.data.io_modes import IOMode
from cache_app.data.load_context import refuse_recursion
from cache_app.data.load_request import LoadRequest
from seawall import cancellation


async def read(request: LoadRequest, found: Found | None, mode: IOMode) -> Found:
    """`found` is the entry that the caller read from the cache, if there was one."""
    levels, rules, now = request.levels, request.rules, time.monotonic()
    if found is not None and now < found.entry.refresh_at:
        return levels.served(found)
    refuse_recursion(request.key)
    private = mode.sees_uncommitted()
    if found is not None:
        backing_off = now < found.entry.retry_at
        if found.entry.within(0 if private else rules.stale_while_revalidate, now):
            if not (backing_off or private):
                refresh(request, found, mode)
            return levels.served(found)
        if backing_off and found.entry.within(rules.stale_if_error, now):
            return levels.served(found)
    cancellation.check()
    levels.count("cache.misses")
    try:
        return await (load_alone(request, found, mode) if private else load_shared(request, found, mode))
    except Exception:
        if found is not None and (stale := await request.find_stale(mode)):
            return stale
        raise
