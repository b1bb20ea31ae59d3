"""The limit on an upstream's pending deliveries."""

import threading
import time
from dataclasses import dataclass

from relay.deliveries import overview
from relay.deliveries.states import State
from relay.errors import BacklogFull
from relay.routes import Route
from seawall.processes.state import per_process

# A count is reused for this many seconds, because counting gets slower as the backlog grows.
TRUSTED_FOR = 1.0


@dataclass
class _Estimate:
    until: float = 0
    pending: int = 0  # The last count, plus the writes that this process has admitted since.
    counted_full: bool = False


_estimates: per_process[dict[str, _Estimate]] = per_process(dict)
_lock = per_process(threading.Lock)


def admit(route: Route) -> None:
    limit = route.relay.delivery.max_backlog
    estimate = _estimates().setdefault(route.name, _Estimate())
    now = time.monotonic()
    # Count again before refusing a write, because those admitted since may have been delivered.
    if now >= estimate.until or (estimate.pending >= limit and not estimate.counted_full):
        estimate.until = now + TRUSTED_FOR  # Set first, so that other threads do not count as well.
        counted = overview.count(route.name, State.PENDING, limit)
        estimate.pending, estimate.counted_full = counted, counted >= limit
    with _lock():
        if estimate.counted_full:
            raise BacklogFull(
                f"{limit:,} deliveries to this upstream are pending, which is its delivery.max_backlog. "
                "Nothing was stored. Try again later."
            )
        estimate.pending += 1
