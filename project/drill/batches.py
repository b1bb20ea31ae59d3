"""Jobs that a drill enqueues, and what became of them."""

import json

from project.drill.counts import Count, DrillError
from project.drill.side import Side
from project.drill.traffic import wait_until

QUIET = 6  # Seconds. It is twice what either side needs to notice a lost job, with its shortened timers.


class Batch:
    def __init__(self, side: Side, kind: str, *, jobs: int, each_takes: float) -> None:
        self._side, self._kind, self._jobs, self._each_takes = side, kind, jobs, each_takes
        calls = [[kind, str(number), each_takes] for number in range(jobs)]
        if not (response := side.web.request("enqueue", body=json.dumps(calls))).ok:
            raise DrillError(f"Enqueueing was answered with {response.status}.")

    def wait_until_begun(self, jobs: int) -> None:
        if not wait_until(30, lambda: self._begun() >= jobs):
            raise DrillError(f"The worker began {self._begun()} jobs in 30 s, and not {jobs}.")

    def outcome(self) -> list[Count]:
        """Wait until every job is done or progress has stopped, and count lost and repeated jobs."""
        finished = 0
        while finished < self._jobs and self._more_than(finished):
            finished = len(set(self._done()))
        done = self._done()
        return [
            Count(f"jobs lost, of {self._jobs}", self._jobs - len(set(done)), at_most=0),
            Count("effects repeated", len(done) - len(set(done)), at_most=0),
        ]

    def _more_than(self, finished: int) -> bool:
        return wait_until(QUIET + self._each_takes, lambda: len(set(self._done())) > finished)

    def _begun(self) -> int:
        return self._side.journal_count(f"{self._kind} began")

    def _done(self) -> list[str]:
        return self._side.effects(self._kind)
