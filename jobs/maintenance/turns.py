"""Sends a worker the wake-ups that its queues need: those that were lost, and those that get no turn."""

import time
from collections.abc import Collection

from jobs.celery import publishing
from jobs.maintenance import queueing
from jobs.models import Priority
from jobs.storage import wakeups


class Turns:
    """A broker hands out messages by priority first, so one queue's backlog could starve another for ever."""

    def __init__(self) -> None:
        self._received = 0
        # By the broker's name for a queue: the count of messages when it last had a turn or needed none.
        self._served_at: dict[str, int] = {}
        # The count of messages, and the time since when it has stood still although a job could have started.
        self._unanswered: tuple[int, float] | None = None

    @property
    def stalled_for(self) -> float:
        """For how many seconds jobs have waited and the worker has had room, yet no message has come."""
        unanswered = self._unanswered
        return time.monotonic() - unanswered[1] if unanswered and unanswered[0] == self._received else 0

    def note_message(self, broker_queue: str | None) -> None:
        self._received += 1
        if broker_queue in self._served_at:
            self._served_at[broker_queue] = self._received

    def wake(self, queues: Collection[str], *, has_room: bool) -> None:
        """Call it at each poll, with the queues that the worker serves."""
        assert publishing.app is not None
        waiting = queueing.waiting_priorities(queues)
        if not (waiting and has_room):
            self._unanswered = None
        elif self._unanswered is None or self._unanswered[0] != self._received:
            self._unanswered = (self._received, time.monotonic())
        names = {queue: publishing.broker_queue(publishing.app, queue) for queue in queues}
        served, needed = set(names.values()), {names[queue] for queue in waiting}
        self._served_at = {name: self._served_at.get(name, self._received) for name in needed}
        for queue, priority in waiting.items():
            if len(served) > 1 and self._received - self._served_at[names[queue]] > len(served):
                self._served_at[names[queue]] = self._received
                wakeups.send(queue, Priority.URGENT)
            elif has_room or publishing.publisher().depth(queue) == 0:
                wakeups.send(queue, priority)
            else:  # Its message may be among those that wait for a process.
                wakeups.send_unless_pending(queue, priority)
