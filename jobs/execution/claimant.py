"""One process's run of jobs from one queue. It holds one job at a time."""

import math
import time
from collections import deque
from uuid import UUID, uuid4

from django.db import connection

from jobs.execution import outcomes
from jobs.execution.worker_state import Slot, flags
from jobs.models import Attempt, Job
from jobs.storage import admission, claims
from seawall.sql.reconnecting import retry_on_disconnect

MAX_SKIPPED_KEYS = 8


class Claimant:
    def __init__(self, worker: str, queue: str | None = None) -> None:
        """Without a queue, it runs only the jobs that it is told to `start`."""
        self.worker = worker[:255]
        self.claim = uuid4()
        self.slot: Slot | None = None  # Only in a worker.
        # On the monotonic clock. After this it looks at its queue only if it never has.
        self.until = math.inf
        self.saw_more = False  # Whether other jobs were in line at its latest look.
        self._queue = queue
        self._has_looked = False
        self._claimed: Job | None = None
        # Limits that are reached, and have more queued jobs than could be set aside at once.
        self._skipped_keys: deque[str] = deque(maxlen=MAX_SKIPPED_KEYS)

    def start(self, job_id: UUID, task_id: str = "") -> Job | None:
        # The claim is this connection's health check: if it fails, it is tried again on a new one.
        connection.health_check_done = True
        return retry_on_disconnect(
            lambda: admission.start(job_id, self.worker, self.claim, task_id, self._skipped_keys)
        )

    def next(self) -> Job | None:
        """The first job of the queue that may start, claimed. None if there is none, or its time is up."""
        job, self._claimed = self._claimed, None
        while job is None and self._goes_on:
            connection.health_check_done = True
            first = retry_on_disconnect(self._first_in_line)
            if first.id is None:
                break
            job = first.claimed or self.start(first.id)
        return job

    def succeed(self, job: Job) -> bool:
        """Record a success, and claim the next job with the same statement where that is possible."""
        if not (
            self._goes_on
            and connection.vendor == "postgresql"
            and job.attempt <= Attempt.KEPT
            and not job.limit_key  # The job that takes its place should come next.
        ):
            return retry_on_disconnect(lambda: outcomes.succeed(job))
        first = retry_on_disconnect(lambda: self._first_in_line(succeeded=job))
        self._claimed = first.claimed
        if first.recorded:
            outcomes.announce_success(job)
        return first.recorded

    @property
    def _goes_on(self) -> bool:
        in_time = not self._has_looked or time.monotonic() < self.until
        return self._queue is not None and in_time and not flags.stopping

    def _first_in_line(self, succeeded: Job | None = None) -> claims.FirstInLine:
        assert self._queue is not None
        first = claims.first_in_line(self._queue, self.worker, self.claim, self._skipped_keys, succeeded)
        # Rows that others have locked count for nothing, or it would wake itself until they are released.
        self._has_looked, self.saw_more = True, first.id is not None and first.has_followers
        return first
