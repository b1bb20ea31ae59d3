"""Shows attempts in Flower although they are not Celery messages, by sending the events of a task."""

import os
import threading
import time
from collections import deque
from typing import Any

from celery.utils.time import utcoffset

from jobs.celery.messages import task_name
from jobs.celery.publishing import publisher
from seawall.processes.state import per_process, start_thread

SEND_EVERY = 0.1  # One message carries all the events of this interval.
MAX_BUFFERED = 10_000  # While the broker is slow, the oldest are dropped. Only monitors read them.


class TaskEvents:
    """Any thread may call it, and none waits for the broker."""

    def __init__(self) -> None:
        self.enabled = False
        self.hostname = ""  # The worker's node name.
        self._origin = {"pid": os.getpid(), "utcoffset": utcoffset()}
        self._buffer: deque[dict[str, Any]] = deque(maxlen=MAX_BUFFERED)
        self._filled = threading.Event()
        self._sending = threading.Lock()
        start_thread("task-events", self._run)

    def started(self, name: str, task_id: str, attempt: int, **details: str) -> None:
        if self.enabled:
            self.add(
                "received",
                task_id,
                name=task_name(name),
                args="()",
                kwargs=repr(details),
                retries=attempt - 1,
            )
            self.add("started", task_id)

    def add(self, kind: str, task_id: str, **fields: Any) -> None:
        """`kind` and `fields` are those of Celery's `task-*` events, such as "succeeded" with `result`."""
        if self.enabled:
            event = {
                "type": f"task-{kind}",
                "uuid": task_id,
                "timestamp": time.time(),
                "hostname": self.hostname,
            }
            self._buffer.append(event | self._origin | fields)
            if not self._filled.is_set():
                self._filled.set()

    def flush(self) -> None:
        with self._sending:
            if batch := [self._buffer.popleft() for _ in range(len(self._buffer))]:
                publisher().send_events(batch)

    def _run(self) -> None:
        while self._filled.wait():
            time.sleep(SEND_EVERY)
            self._filled.clear()
            self.flush()


task_events = per_process(TaskEvents)


def flush_at_exit(**_: Any) -> None:
    if task_events.value is not None:
        task_events.value.flush()
