from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from jobs.errors import Crash
from jobs.models import Step
from jobs.steps.replay import Replay


@contextmanager
def crashing(after: str | None = None) -> Iterator[list[str]]:
    """Crash the jobs that `drain` runs in this block at each `steps.run`, or only at the one named `after`.

    A step crashes once when its function has returned and before that is recorded, so it runs twice, unless
    an atomic step's rollback hides the first time. It crashes again just after it is recorded. The block gets
    the list of the steps that have crashed.
    """
    crashed: list[str] = []
    unrecorded: set[int] = set()
    finish, finished = Replay._finish, Replay._finished

    def crash_before_record(replay: Replay, step: Step, *stored: Any) -> None:
        if after in (None, step.name) and step.id not in unrecorded:
            unrecorded.add(step.id)
            crashed.append(step.name)
            replay.halt(Crash(f"A test crashed it before the step {step.name!r} was recorded."))
        finish(replay, step, *stored)

    def crash_after_record(replay: Replay, step: Step) -> None:
        finished(replay, step)
        if after in (None, step.name):
            replay.halt(Crash(f"A test crashed it after the step {step.name!r}."))

    with mock.patch.multiple(Replay, _finish=crash_before_record, _finished=crash_after_record):
        yield crashed
