"""Claims jobs from one queue for one process, one job at a time."""

import math
import time
from collections import deque
from contextlib import suppress
from uuid import UUID, uuid4

from django.db import connection

from jobs.execution import outcomes
from jobs.execution.worker_state import Slot, flags
from jobs.maintenance import expiry
from jobs.models import Attempt, Job
from jobs.storage import admission, claims
from jobs.storage.fairness import rotation
from seawall.sql.reconnecting import retry_on_disconnect
from seawall.sql.transactions import LockTimeout, bounded_transaction

MAX_SKIPPED_KEYS = 8
MAX_WAIT_FOR_ENQUEUE = 0.25


class Fetcher:
    def __init__(self, worker: str, queue: str | None = None) -> None:
        """Without a queue, it runs only the jobs that it is told to `start`."""
        self.worker = worker[:255]
        self.claim = uuid4()
        self.slot: Slot | None = None  # Only in a worker.
        # A time on the monotonic clock. After it no job is fetched, except that one fetch is always made.
        self.until = math.inf
        self.saw_more = False  # Whether more jobs may have been queued at the latest fetch.
        self._queue = queue
        self._has_fetched = False
        self._claimed: Job | None = None
        # The keys of limits that are reached and have more queued jobs than one statement can block.
        self._skipped_keys: deque[str] = deque(maxlen=MAX_SKIPPED_KEYS)

    def start(self, job_id: UUID) -> Job | None:
        # Skip Django's health check, because a claim that fails is retried on a new connection.
        connection.health_check_done = True
        job = retry_on_disconnect(
            lambda: admission.start(job_id, self.worker, self.claim, self._skipped_keys)
        )
        if job is None:
            retry_on_disconnect(lambda: expiry.cancel_if_expired(job_id))
        return job

    def next(self) -> Job | None:
        """Claim the first job that may start. Returns None if there is none, or if `until` has passed."""
        job, self._claimed = self._claimed, None
        while job is None and self._may_fetch:
            connection.health_check_done = True
            first = retry_on_disconnect(self._fetch)
            if first.id is None:
                return self._wait_for(first.busy) if first.busy else None
            job = first.claimed or self.start(first.id)
        return job

    def succeed(self, job: Job) -> bool:
        """Record a success, and claim the next job with the same statement where that is possible."""
        if not (
            self._may_fetch
            and connection.vendor == "postgresql"
            and job.attempt <= Attempt.KEPT
            and not job.limit_key  # The job that is promoted in its place should run next.
        ):
            return retry_on_disconnect(lambda: outcomes.succeed(job))
        first = retry_on_disconnect(lambda: self._fetch(succeeded=job))
        self._claimed = first.claimed
        if first.recorded:
            outcomes.after_success(job)
        return first.recorded

    def _wait_for(self, job_id: UUID) -> Job | None:
        """Enqueues that follow each other closely can keep a job locked whenever a claim looks."""
        with suppress(LockTimeout), bounded_transaction(lock_timeout=MAX_WAIT_FOR_ENQUEUE):
            if Job.objects.filter(id=job_id).select_for_update(no_key=True).exists():
                return admission.start(job_id, self.worker, self.claim, self._skipped_keys)
        return None

    @property
    def _may_fetch(self) -> bool:
        in_time = not self._has_fetched or (time.monotonic() < self.until and not flags.may_be_replaced)
        return self._queue is not None and in_time and not flags.stopping

    def _fetch(self, succeeded: Job | None = None) -> claims.NextJob:
        assert self._queue is not None
        first = claims.next_job(
            self._queue, self.worker, self.claim, rotation(self._queue), self._skipped_keys, succeeded
        )
        # Rows that others have locked do not count, or this would keep waking workers until they are free.
        self._has_fetched, self.saw_more = True, first.id is not None and first.has_more
        return first
