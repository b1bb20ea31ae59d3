"""The optional cap on how many jobs may wait in one queue."""

import math
import time

from jobs import events
from jobs.config import config
from jobs.errors import BacklogFull
from jobs.models import Job
from jobs.states import PENDING
from seawall.processes.state import per_process

COUNT_TTL = 1.0  # Seconds. Counting at each enqueue would cost more as the queue fills.
MAX_QUEUES = 1000

# For each queue: when its count expires, and that count plus what this process has enqueued since.
_estimates: per_process[dict[str, tuple[float, int]]] = per_process(dict)


def admit(queue: str, adding: int) -> None:
    if (cap := config().jobs.max_backlog) is None:
        return
    estimates, now = _estimates(), time.monotonic()
    until, waiting = estimates.get(queue, (-math.inf, 0))
    if now > until or waiting + adding > cap:  # Count again before refusing a job.
        until = now + COUNT_TTL
        waiting = sum(Job.objects.filter(state=state, queue=queue)[:cap].count() for state in PENDING)
    if waiting + adding > cap:
        events.refused(queue=queue, count=adding)
        raise BacklogFull(
            f"The queue {queue} has no room for {adding} more: {waiting} jobs wait in it, and "
            f"jobs.max_backlog is {cap}. Try again later, add workers or raise the cap."
        )
    if len(estimates) >= MAX_QUEUES:
        estimates.clear()
    estimates[queue] = until, waiting + adding
