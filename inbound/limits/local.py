"""A limit's permits in this process, for each partition that is in use."""

import threading
from collections.abc import Hashable

from seawall.limits.patience import Patience
from seawall.limits.semaphore import Semaphore
from seawall.processes.state import per_process


class Partitions:
    """A partition exists only while a request uses it, so there are never more than there are requests."""

    def __init__(self) -> None:
        self._permits: dict[Hashable, Semaphore] = {}
        self._users: dict[Hashable, int] = {}
        self._lock = threading.Lock()

    def enter(self, key: Hashable, permits: int, queue: int, patience: Patience) -> Semaphore:
        """Whatever happens next, call `leave`."""
        with self._lock:
            if key not in self._permits:
                self._permits[key] = Semaphore(permits, queue, patience)
            self._users[key] = self._users.get(key, 0) + 1
            return self._permits[key]

    def leave(self, key: Hashable) -> None:
        with self._lock:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key], self._permits[key]


partitions = per_process(Partitions)
