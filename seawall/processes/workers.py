"""Whether any worker serves a queue."""

import difflib
import shlex
from collections.abc import Sequence

from seawall.formatting import NO_WORKER
from seawall.models import Presence
from seawall.processes import presence


def why_unserved(queue: str, workers: Sequence[Presence] | None = None) -> str:
    """The reason and what to change, or nothing if a worker serves the queue."""
    if not (workers := presence.present("worker") if workers is None else workers):
        return NO_WORKER
    if any(queue in (worker.queues or ()) for worker in workers):
        return ""
    served = sorted({name for worker in workers for name in worker.queues or ()})
    start = f"`celery -A project worker -Q {shlex.quote(queue)}`"
    if close := difflib.get_close_matches(queue, served, n=1):
        return (
            f"No worker serves the queue {queue}. If you meant {close[0]}, correct it. Otherwise run {start}."
        )
    return f"No worker serves the queue {queue}. Run {start}, or use one of: {', '.join(served)}."
