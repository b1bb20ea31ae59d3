"""Stops a worker's running jobs when they are cancelled, lose their claim or outlast a shutdown.

A job is told through its cancellation first. If it ignores that, its process is killed. However a pool
process dies, its job is recorded here.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

import psutil

from jobs import events
from jobs.config import config
from jobs.execution import cancel_files, subprocesses
from jobs.execution.shutdown import GRACE, shutdown_limit
from jobs.execution.worker_state import ActiveSlot, active_slots, flags
from jobs.maintenance import rescue
from jobs.maintenance.periodic import run_all
from jobs.maintenance.rescue import ExitReason
from jobs.models import Job
from jobs.storage import claims


class Watchdog:
    def __init__(self, on_exit: Callable[[Job, ExitReason], None]) -> None:
        self._on_exit = on_exit
        self._cancelled_at: dict[str, float] = {}  # By task id.
        self._terminated: set[str] = set()  # Task ids.
        self._killed: dict[UUID, ExitReason] = {}  # By claim, until that is recorded.
        self._kill_all_at = math.inf
        self._lock = threading.Lock()

    def begin_shutdown(self, **_: Any) -> None:
        """Runs in a signal handler, so it takes no lock."""
        flags.begin_shutdown(config().server.shutdown_timeout * GRACE)
        self._kill_all_at = min(self._kill_all_at, time.monotonic() + shutdown_limit())

    def terminate(self, task_ids: Collection[str]) -> set[str]:
        """Have the next `check` kill these attempts. Returns the ids of those that run in this worker."""
        ours = {slot.task_id for slot in active_slots()}.intersection(task_ids)
        self._terminated |= ours
        return ours

    def check(self) -> None:
        with self._lock:
            slots = active_slots()
            for slot in slots:  # Kill before running any SQL, because a job may hold SQLite's write lock.
                if slot.claim not in self._killed and (reason := self._reason_to_kill(slot)) and _kill(slot):
                    self._killed[slot.claim] = reason
                    events.killed(pid=slot.pid, id=slot.job_id, ignored=reason.value)
            dead = [slot for slot in slots if slot.claim in self._killed or not is_alive(slot.pid)]
            alive = [slot for slot in slots if slot.job_id and slot not in dead]
            run_all(*(partial(self._record, slot) for slot in dead), partial(self._ask_to_stop, alive))

    def _reason_to_kill(self, slot: ActiveSlot) -> ExitReason | None:
        now = time.monotonic()
        if slot.job_id is None or slot.pid == os.getpid():  # Only the prefork pool has processes to kill.
            return None
        cancelled_at = self._cancelled_at.get(slot.task_id, math.inf)
        if slot.task_id in self._terminated or now >= cancelled_at + config().jobs.kill_after:
            return ExitReason.CANCELLATION
        if now >= self._kill_all_at:
            return ExitReason.SHUTDOWN
        return ExitReason.HARD_LIMIT if now >= slot.hard_limit_at else None

    def _record(self, slot: ActiveSlot) -> None:
        if not slot.path.exists():  # The process had left its slot, and then exited as usual.
            return
        slot = ActiveSlot.read(slot.path)
        reason = self._killed.get(slot.claim, ExitReason.CRASH)
        if slot.job_id:  # Its subprocesses must be gone before the job can start again.
            subprocesses.kill(slot.task_id)
        for job in rescue.record_exit(slot.claim, slot.job_id, reason):
            self._on_exit(job, reason)
        slot.path.unlink(missing_ok=True)
        self._killed.pop(slot.claim, None)
        self._terminated.discard(slot.task_id)

    def _ask_to_stop(self, slots: list[ActiveSlot]) -> None:
        rows = claims.held_by({slot.job_id: slot.claim for slot in slots if slot.job_id})
        is_cancelled, now = dict(rows.values_list("task_id", "cancel_requested")), time.monotonic()
        for slot in slots:
            if slot.job_id and slot.task_id in is_cancelled and cancel_files.exists(slot.job_id, slot.claim):
                is_cancelled[slot.task_id] = True
        self._cancelled_at = {
            task_id: self._cancelled_at.get(task_id, now) for task_id, asked in is_cancelled.items() if asked
        }
        for slot in slots:
            if is_cancelled.get(slot.task_id, True):  # A job without a row here has lost its claim.
                slot.ask_to_stop()


def is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _kill(slot: ActiveSlot) -> bool:
    """The process is suspended first, or it might go on to another job just before the signal arrives."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(slot.pid)
        process.suspend()
        if ActiveSlot.read(slot.path) == slot:
            subprocesses.kill(slot.task_id, process)
            process.kill()
            return True
        process.resume()
    return False
