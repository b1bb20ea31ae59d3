"""Remembers which fair key this process served last, so that its next claim takes the key after that."""

import json
from contextlib import suppress

from jobs.states import Priority
from seawall.processes.state import per_process
from seawall.redis import RedisDown, redis_client

KEPT_FOR = 24 * 3600


class Rotation:
    """One queue's last key at each priority.

    Each process goes round the keys by itself. A new one starts where another has stopped, because with
    `--max-tasks-per-child` each would otherwise serve only the first few keys.
    """

    def __init__(self, queue: str) -> None:
        self._key = f"{redis_client().prefix}jobs:rotation:{queue}"
        self.last = [""] * len(Priority)
        with suppress(RedisDown):
            if stored := redis_client().call(lambda client: client.get(self._key)):
                self.last = json.loads(stored)
        self._shared = self.last.copy()

    def after(self, priority: int) -> str:
        return self.last[priority - Priority.LOW]

    def served(self, priority: int, fair_key: str) -> None:
        self.last[priority - Priority.LOW] = fair_key

    def share(self) -> None:
        if self.last != self._shared:
            self._shared = self.last.copy()
            with suppress(RedisDown):
                redis_client().call(
                    lambda client: client.set(self._key, json.dumps(self._shared), ex=KEPT_FOR)
                )


_rotations: per_process[dict[str, Rotation]] = per_process(dict)


def rotation(queue: str) -> Rotation:
    return _rotations().get(queue) or _rotations().setdefault(queue, Rotation(queue))
