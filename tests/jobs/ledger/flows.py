"""Jobs with steps. A worker loads them with `--include ledger.flows`."""

import asyncio
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from django.db import connection, transaction
from ledger.models import Entry

from jobs import current_job, job, steps
from seawall import cancellation
from seawall.sql import sessions

SLOW_COMMITS = """
    CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_sleep(0.8);
        RETURN NULL;
    END $$;
    CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON ledger_entry INITIALLY DEFERRED
        FOR EACH ROW WHEN (STARTS_WITH(NEW.label, 'slow')) EXECUTE FUNCTION linger()
"""


def is_first(name):
    path = Path(f"{name}.seen")
    first = not path.exists()
    path.touch()
    return first


def die_once(name):
    if is_first(name):
        os.kill(os.getpid(), signal.SIGKILL)


def stay_once(gate):
    """It ignores cancellation, so only the fence can keep the step from being recorded."""
    if is_first(gate):
        Path(f"{gate}.reached").touch()
        while not Path(f"{gate}.open").exists():
            time.sleep(0.02)


def write(label: str, then=None) -> str:
    Entry.objects.create(label=label)
    if then:
        then(label)
    return label


@job(name="flows.undo", atomic=True)
def undo(label: str) -> None:
    Entry.objects.create(label=f"undo {label}")


@job(name="flows.fragile")
def fragile(count: int) -> None:
    for n in range(count):
        steps.run("write", write, f"fragile-{n}", die_once if n % 2 else None, atomic=True)
        die_once(f"after-{n}")


@job(name="flows.gated")
def gated(label: str, atomic: bool) -> int:
    def work() -> int:
        write(label, stay_once)
        return current_job().attempt

    steps.run("before", write, f"{label}-before", atomic=True, undo=undo)
    attempt = steps.run("gated", work, atomic=atomic)
    steps.run("after", write, f"{label}-after", atomic=True)
    return attempt


@job(name="flows.slow")
def slow(label: str) -> None:
    def tell_pid(label):
        connection.cursor().execute("SET LOCAL client_connection_check_interval = 0")
        Path(f"{label}.pid").write_text(str(os.getpid()))

    steps.run("first", write, f"first {label}", atomic=True, undo=undo)
    steps.run("slow", write, label, tell_pid, atomic=True, undo=undo)
    steps.wait_for(label)


@job(name="flows.snapshot", retry_delay=0.1)
def snapshot(label: str) -> None:
    connection.cursor().execute("SET default_transaction_isolation = 'repeatable read'")
    steps.run("write", write, label, stay_once, atomic=True)
    steps.run("follow", lambda: str(undo.using(after=[current_job().id]).enqueue(label).id), atomic=True)


@job(name="flows.convert")
def convert(gate: str) -> None:
    def work() -> str:
        subprocess.run(["sh", "-c", f"touch {gate}.reached; sleep 30"], check=False)
        return gate

    steps.run("convert", work, undo=undo)


@job(name="flows.patient", retries=0)
def patient(label: str) -> None:
    def wait_once(gate):
        if is_first(gate):
            Path(f"{gate}.reached").touch()
            cancellation.sleep(60)

    steps.run("before", write, f"{label}-before", atomic=True, undo=undo)
    steps.run("wait", write, label, wait_once, atomic=True, undo=undo)


@job(name="flows.gathering")
async def gathering(label: str) -> str:
    async def awrite(label: str) -> None:
        await Entry.objects.acreate(label=label)
        if label.endswith("1"):
            die_once(label)

    await asyncio.gather(*(steps.arun("write", awrite, f"{label}-{n}", atomic=True) for n in range(3)))
    return await steps.await_for(label)


@job(name="flows.wait")
def wait(event: str, timeout: float) -> str:
    try:
        outcome = steps.wait_for(event, timeout=timeout)
    except steps.WaitTimeout:
        outcome = "timed out"
    steps.run("note", write, f"{event} {outcome}", atomic=True)
    steps.sleep("again", 0.05)
    return outcome


def race(prefix, count, timeout):
    """Emit each event a little later in its job's life than the one before."""

    def one(n):
        with closing(connection):
            row = wait.enqueue(f"{prefix}-{n}", timeout)
            time.sleep(n * 0.005)
            steps.emit(f"{prefix}-{n}", "came")
            return row.id

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(one, range(count)))


def emit_slowly_and_die(event):
    """The wait begins while the event's transaction is open, and nothing runs after the commit."""

    def enqueue_and_see_it_wait():
        with closing(connection):
            row = wait.enqueue(event, 600)
            for _ in range(2000):
                row.refresh_from_db()
                if row.state == "scheduled":
                    return row.id
                time.sleep(0.02)
            raise TimeoutError

    with transaction.atomic(), ThreadPoolExecutor(1) as pool:
        steps.emit(event, "came")
        connection.run_on_commit.clear()
        return pool.submit(enqueue_and_see_it_wait).result()


@job(name="flows.tidy")
def tidy() -> bool:
    """Whether its steps have left the session as one that needs no reset."""
    steps.run("plain", int)
    steps.run("atomic", write, "tidy", atomic=True)
    return connection.seawall_session.longest_effect() < sessions.Lasts.SESSION
