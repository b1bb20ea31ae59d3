import ctypes
import os
import signal
import time
from pathlib import Path

from celery import shared_task
from django.db import connection, transaction
from ledger.models import Entry

from jobs import Fail, Snooze, current_job, job
from jobs.models import Job
from seawall import cancellation


def wait_at(gate):
    """Say that the gate is reached, and stay until the test opens it."""
    if gate:
        Path(f"{gate}.reached").touch()
        while not Path(f"{gate}.open").exists():
            cancellation.sleep(0.02)


@job(name="ledger.post", atomic=True)
def post(label: str, gate: str = "") -> None:
    Entry.objects.create(label=label)
    wait_at(gate)


@job(name="ledger.note")
def note(label: str, gate: str = "") -> None:
    Entry.objects.create(label=label)
    wait_at(gate)


@job(name="ledger.flaky", retry_delay=0.2)
def flaky() -> None:
    if current_job().attempt < 3:
        raise ConnectionError("not yet")


@job(name="ledger.refuse")
def refuse() -> None:
    raise Fail("no such account")


@job(name="ledger.crash")
def crash(label: str) -> None:
    os.kill(os.getpid(), signal.SIGKILL)


@crash.on_failure
def crashed(label: str) -> None:
    Entry.objects.create(label=label)


@job(name="ledger.fragile")
def fragile(batches: int) -> None:
    """Each attempt commits one batch, and is killed in the middle of the next."""
    first = current_job().checkpoint or 0
    for batch in range(first, batches):
        with transaction.atomic():
            Entry.objects.create(label=f"fragile-{batch}")
            current_job().save_checkpoint(batch + 1)
            if batch > first:
                os.kill(os.getpid(), signal.SIGKILL)


@job(name="ledger.ship")
def ship(gate: str) -> None:
    raise Fail("out of stock")


@ship.on_failure
def refund(gate: str) -> None:
    post.enqueue("refund")
    Path(f"{gate}.open").stat()  # It raises until the gate is open.


@job(name="ledger.hold_the_gil")
def hold_the_gil(gate: str) -> None:
    ctypes.PyDLL(None).system(f"touch {gate}.reached; until [ -e {gate}.open ]; do sleep 0.1; done".encode())


@job(name="ledger.stubborn", timeout=0.1, retries=0)
def stubborn() -> None:
    time.sleep(60)


@job(name="ledger.punctual", timeout=2, retries=0)
def punctual(gate: str) -> None:
    wait_at(gate)


def lock_past_the_hard_limit(job_id, gate):
    """Let the job return, and keep it from recording that until its hard limit is well past."""
    with transaction.atomic():
        Job.objects.select_for_update(no_key=True).get(id=job_id)
        Path(f"{gate}.open").touch()
        time.sleep(punctual.hard_limit + 0.5)


@job(name="ledger.patient", retry_delay=600)
def patient() -> None:
    raise ConnectionError("not yet")


@job(name="ledger.unstoppable")
def unstoppable(gate: str) -> None:
    with cancellation.shield():
        wait_at(gate)


@job(name="ledger.query")
def query(gate: str) -> None:
    """Stays in one SQL statement, unless the gate is open."""
    Path(f"{gate}.reached").touch()
    if not Path(f"{gate}.open").exists():
        endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
        connection.cursor().execute("SELECT pg_sleep(100)" if connection.vendor == "postgresql" else endless)


@job(name="ledger.resumable")
def resumable(gate: str) -> str:
    if current_job().checkpoint:
        return f"resumed from {current_job().checkpoint}"
    Path(f"{gate}.reached").touch()
    while not current_job().stopping:
        cancellation.sleep(0.02)
    current_job().save_checkpoint("page 7")
    raise Snooze(0)


@job(name="ledger.import", atomic=True)
def reporting(gate: str) -> None:
    current_job().report_progress(1, 4, "reading")
    wait_at(gate)


@job(name="ledger.brief")
def brief() -> None:
    time.sleep(0.02)


@job(name="ledger.tick", every=1)
def tick() -> None:
    pass


@shared_task
def plain(label):
    Entry.objects.create(label=label)


def change_the_session(label):
    Entry.objects.create(label=label)
    with connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE scratch (n int)")
        if connection.vendor == "postgresql":
            cursor.execute("SET search_path TO acme")
            cursor.execute("SET ROLE pg_monitor")


@shared_task
def untidy_task(label):
    change_the_session(label)


@job(name="ledger.untidy", retries=0)
def untidy(label: str) -> None:
    change_the_session(label)


@job(name="ledger.untidy_atomic", atomic=True, retries=0)
def untidy_atomic(label: str) -> None:
    change_the_session(label)


@job(name="ledger.untidy_hook")
def untidy_hook(label: str) -> None:
    raise Fail("no such account")


untidy_hook.on_failure(change_the_session)


@job(name="ledger.tenant", atomic=True, retries=0)
def tenant(label: str) -> None:
    Entry.objects.create(label=label)
    if connection.vendor == "postgresql":
        connection.cursor().execute("SET LOCAL search_path TO acme")
