"""Work that each worker does beside its pool, in a child process that the worker starts and stops itself.

This suits a loop that mostly waits on sockets, such as the relay's sender. In a pool process, that loop would
keep jobs from starting, or be killed along with a job that passes its hard limit. In the worker's main
process, its threads could hold a lock at the moment when the pool forks.

The worker replaces a sidecar that exits, and one that is stopped or holds the GIL for a third of
`jobs.lease`, or for three seconds if that is longer. A sidecar must put its own time limits on its waits.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from jobs.celery.task_events import TaskEvents

__all__ = ["Sidecar", "Worker", "register"]


@dataclass
class Worker:
    """What a sidecar knows of its worker. The fields change while it runs."""

    name: str  # Unique to this run of the worker. A sidecar that is started again gets the same.
    task_events: TaskEvents
    queues: Sequence[str] = ()
    kills_at: float = math.inf  # On the monotonic clock. Finite once the worker has begun to shut down.

    @property
    def stopping(self) -> bool:
        return self.kills_at != math.inf


class Sidecar(ABC):
    name: str

    @abstractmethod
    def is_needed(self) -> bool:
        """Whether the configuration gives it anything to do."""

    def has_stored_work(self) -> bool:
        """Whether rows give it something to do, though the configuration does not. Each sweep asks."""
        return False

    @abstractmethod
    def run(self, worker: Worker) -> None:
        """Work until `worker.stopping`, and return before `worker.kills_at`."""

    @abstractmethod
    def drain(self, ahead: timedelta) -> int:
        """For `jobs.testing.drain`: do what is due within `ahead` in this thread, and count the attempts."""

    @abstractmethod
    def advance(self, step: timedelta) -> None:
        """For `jobs.testing.Clock`: move the stored times back by `step`."""


registry: dict[str, Sidecar] = {}


def register(sidecar: Sidecar) -> None:
    registry[sidecar.name] = sidecar
