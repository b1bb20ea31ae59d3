"""Jobs and signal handlers for the tests of draining and of pools. A worker loads them with `--include`."""

import asyncio
import multiprocessing
import os
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import billiard
from celery import shared_task, signals
from ledger.models import Entry

from jobs import job
from jobs.models import Job
from seawall import cancellation


def note_signal(signal, sender, **_):
    with Path("signals").open("a") as file:
        file.write(f"{sender.name} {signal.name}\n")


for name in ("task_prerun", "task_postrun", "task_success", "task_failure", "task_retry"):
    getattr(signals, name).connect(note_signal)


@job(name="observed.nap")
def nap(seconds: float) -> int:
    time.sleep(seconds)
    return os.getpid()


@job(name="observed.overrun", timeout=0.2, retries=0)
def overrun(seconds: float, *, obeys: bool) -> None:
    (cancellation.sleep if obeys else time.sleep)(seconds)


@job(name="observed.awaiting", queue="async", retries=0)
async def awaiting(gate: str) -> None:
    Path(f"{gate}.reached").touch()
    while not Path(f"{gate}.open").exists():
        await asyncio.sleep(0.02)


@job(name="observed.describe_process", retries=0)
def describe_process() -> str:
    return billiard.get_start_method()


@job(name="observed.fan_out", retries=0)
def fan_out(how: str) -> list[int]:
    if how == "subprocess":
        return [int(subprocess.check_output(["echo", "1"]))]
    pools = {
        "multiprocessing": multiprocessing.Pool,
        "futures": ProcessPoolExecutor,
        "billiard": billiard.Pool,
        "threads": ThreadPoolExecutor,
    }
    with pools[how](1) as pool:
        return list(pool.map(abs, [-1]))


@shared_task
def count_backlog(label):
    """Notes how many naps were still to run when this plain task got its turn."""
    left = Job.objects.filter(name="observed.nap", state__in=["queued", "blocked"]).count()
    Entry.objects.create(label=f"{label} {left}")


@shared_task
def plain_nap(seconds, label=""):
    time.sleep(seconds)
    Entry.objects.create(label=label)


_hoard = []


@job(name="observed.hoard")
def hoard(megabytes: int) -> int:
    _hoard.append(b"x" * (megabytes << 20))
    return len(_hoard)


@job(name="observed.delaying")
def delaying(seconds: float) -> None:
    """Its follow-up is woken by a process that has sent a plain task."""
    plain_nap.delay(0)
    nap.enqueue(seconds)
    time.sleep(0.2)  # So that the follow-up does not run under this job's message.
