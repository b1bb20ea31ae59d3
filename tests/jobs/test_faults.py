"""200 jobs meet each fault, on both databases. None may be lost, and no atomic effect may happen twice.

Each test also shows that its fault hit work in progress. The tests of one database share a deployment.
"""

import os
import re
import signal
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager

import psutil
import pytest

from tests.jobs.deployment import deployed
from tests.jobs.faults import (
    FAULTS,
    assert_each_posts_once,
    count,
    hold,
    labels,
    load_fault_jobs,
    open_all_gates,
    pid_at,
    post_all,
    post_up_to_a_gate,
)
from tests.support.databases import migrated_copy
from tests.support.waiting import eventually

SQLITE, POSTGRES = (
    pytest.param(name, marks=pytest.mark.xdist_group(f"faults-{name}")) for name in ("sqlite", "postgres")
)
on_sqlite = pytest.mark.parametrize("live", [SQLITE], indirect=True)
on_postgres = pytest.mark.parametrize("live", [POSTGRES], indirect=True)


@pytest.fixture(scope="module", params=[SQLITE, POSTGRES])
def live(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    url = migrated_copy(request, request.param, folder)
    with deployed(folder / "site", url) as deployment:
        load_fault_jobs(deployment)
        yield deployment


@pytest.fixture(autouse=True)
def _open_all_gates_afterwards(live):
    """Or a test that failed would leave the worker occupied for the next."""
    yield
    open_all_gates(live)


def sqlite_file(live):
    """None on PostgreSQL."""
    scheme, _, path = live.site.database_url.partition(":///")
    return path if scheme == "sqlite" else None


@contextmanager
def nobody_writes_to_sqlite(live):
    if file := sqlite_file(live):
        with closing(sqlite3.connect(file, timeout=30, isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE")
            yield
    else:
        yield


@contextmanager
def frozen(live, worker):
    with nobody_writes_to_sqlite(live):  # A process that froze with SQLite's lock would stop all the others.
        worker.freeze()
        # Until one thread has been scheduled to take the signal, the others run on and could take the lock.
        eventually(lambda: all(each.status() == psutil.STATUS_STOPPED for each in worker.survivors()))
    try:
        yield
    finally:
        worker.thaw()


def trouble_of(live, worker):
    return live.ask(f"[each.trouble for each in presence.present('worker') if each.pid == {worker.pid}]")[0]


def wait_for_a_statement_that_sleeps(live):
    sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    eventually(lambda: live.ask(f"connection.cursor().execute({sleeping!r}).fetchone()"), timeout=40)


def test_one_child_is_killed(live):
    worker = live.worker()
    jobs, hit = post_up_to_a_gate(live, "child")
    os.kill(pid_at(live, "child"), signal.SIGKILL)
    assert_each_posts_once(live, jobs, "child")
    assert live.outcomes(hit) == ["crashed", "succeeded"]
    assert live.worker() is worker


def test_the_worker_is_killed(live):
    worker, in_sql = live.worker(), []
    if not sqlite_file(live):  # Its statement outlives its process, and has the job's row locked.
        in_sql = [live.ask(f"{FAULTS}.post_slowly.enqueue('killed-in-sql').id")]
        wait_for_a_statement_that_sleeps(live)
    jobs, hit = post_up_to_a_gate(live, "kill")
    worker.kill()
    live.worker()
    assert_each_posts_once(live, jobs, "kill")
    live.wait_for("succeeded", *in_sql)
    assert len(live.entries("killed-in-sql")) == len(in_sql)
    assert all(live.outcomes(job) == ["crashed", "succeeded"] for job in [hit, *in_sql])


def test_redis_is_wiped(live):
    live.worker()
    running = hold(live, "wipe-a", "wipe-b")
    jobs = post_all(live, labels("wipe"))
    for _ in range(3):  # Many polls see the backlog meanwhile, and a full worker must send nothing for it.
        live.wait_for_heartbeat(running[0])
    with live.site.redis.client() as redis:
        assert 1 <= sum(map(redis.llen, redis.keys("celery*"))) <= 3
        redis.flushall()
    live.open("wipe-a1")
    live.open("wipe-b1")
    assert_each_posts_once(live, jobs, "wipe")
    live.wait_for("succeeded", *running)
    assert [live.outcomes(job) for job in running] == [["succeeded"]] * 2


def test_redis_is_down_at_enqueue(live):
    worker = live.worker()
    [running] = hold(live, "down")
    live.site.redis.kill()
    try:
        jobs = live.ask(f"[{FAULTS}.post.enqueue(label).id for label in {labels('down')!r}]")
        live.wait_for_heartbeat(running)
        assert count(live, jobs, "queued") == 200
        eventually(lambda: "cannot reach Celery's broker" in trouble_of(live, worker), timeout=40, every=0.1)
    finally:
        live.site.redis.start()
    live.open("down1")
    assert_each_posts_once(live, jobs, "down")
    assert live.outcomes(running) == ["succeeded"]
    assert live.worker() is worker
    eventually(lambda: not trouble_of(live, worker), timeout=40, every=0.1)


@on_sqlite
def test_a_worker_that_gets_no_message_while_jobs_are_due_says_so_although_the_broker_answers(live):
    worker = live.worker()
    children = worker.children()
    for child in children:  # The messages that they are given use up the worker's prefetch limit.
        child.suspend()
    try:
        jobs = post_all(live, labels("deaf", 3))
        eventually(lambda: "sends it no message" in trouble_of(live, worker), timeout=40, every=0.1)
    finally:
        for child in children:
            child.resume()
    assert_each_posts_once(live, jobs, "deaf")
    eventually(lambda: not trouble_of(live, worker), timeout=40, every=0.1)


@on_sqlite
def test_jobs_that_begin_as_the_broker_goes_keep_their_leases_and_their_hard_limits(live):
    """Celery forgets a task that it has given to a child, if the child has yet to answer."""
    worker = live.worker()
    children, logged = worker.children(), len(worker.log)
    for child in children:
        child.suspend()
    try:
        jobs = live.ask(f"{FAULTS}.hold.enqueue('forgotten').id, stubborn.enqueue().id")
        worker.wait_until(lambda: worker.log[logged:].count("] received") >= 2)
        live.ask("plain.app.control.ping(timeout=30, limit=1)")  # By its answer, both are handed over.
        logged = len(worker.log)
        live.site.redis.kill()
        worker.wait_until(lambda: "Cannot connect" in worker.log[logged:])
    finally:
        for child in children:
            child.resume()
    try:
        live.wait_for("failed", jobs[1])
        assert "ignored its timeout" in live.job(jobs[1])["error"]
        live.wait_for_heartbeat(jobs[0])
    finally:
        live.site.redis.start()
    live.open("forgotten1")
    live.wait_for("succeeded", jobs[0])
    assert live.outcomes(jobs[0]) == ["succeeded"]


@on_sqlite
def test_a_job_that_runs_out_of_memory_fails_and_its_worker_goes_on(live):
    worker = live.worker()
    job = live.ask(f"{FAULTS}.exhaust.enqueue().id")
    live.wait_for("failed", job)
    assert live.job(job)["error"] == "MemoryError"
    live.wait_for("succeeded", *post_all(live, labels("memory", 10)))
    assert live.worker() is worker


@on_postgres
def test_retrying_a_dependent_does_not_deadlock_with_maintenance(live):
    assert live.ask(f"{FAULTS}.retry_while_maintenance_holds_the_parent()")


def test_a_delay_outlasts_the_visibility_timeout(live):
    """A plain task with the same delay shows that Redis does hand out again what has waited so long."""
    worker = live.worker()
    logged = len(worker.log)
    [running] = hold(live, "late")
    live.ask("plain.apply_async(['countdown'], countdown=3).id")
    jobs = post_all(live, labels("late"), delay=3)
    assert count(live, jobs, "scheduled") == 200

    def redelivered():
        live.ask(f"{FAULTS}.redeliver_overdue(visibility_timeout=1)")
        return len(live.entries("countdown")) > 1

    eventually(redelivered, timeout=40, every=0.25)
    assert_each_posts_once(live, jobs, "late")
    early = f"Job.objects.filter(id__in={jobs!r}).values_list('started_at', 'run_at')"
    assert live.ask(f"sum(started < due for started, due in {early})") == 0
    # The message under which the first job is still running was handed out again too.
    received = Counter(re.findall(r"seawall:drain\[(\S+)\] received", worker.log[logged:]))
    assert max(received.values()) > 1
    live.open("late1")
    live.wait_for("succeeded", running)
    assert live.outcomes(running) == ["succeeded"]


@on_postgres
def test_postgresql_is_killed_and_restarted(live, postgres_server):
    worker = live.worker()
    jobs, hit = post_up_to_a_gate(live, "restart")
    postgres_server.kill()
    try:
        live.open("restart")
        worker.wait_for_log("Cannot renew leases")
    finally:
        postgres_server.start()
        live.ask("connection.close()")
    assert_each_posts_once(live, jobs, "restart")
    assert live.outcomes(hit) in (["failed", "succeeded"], ["crashed", "succeeded"])
    assert live.worker() is worker


@on_sqlite
def test_sqlite_takes_no_write_for_longer_than_a_lease(live):
    """SQLite has no server to restart. Its outage is a writer that keeps the lock, as a migration does."""
    worker = live.worker()
    [running] = hold(live, "locked")
    jobs = post_all(live, labels("locked"))
    eventually(lambda: count(live, jobs, "succeeded"), timeout=40)
    with nobody_writes_to_sqlite(live):
        assert count(live, jobs, "succeeded") < 200
        overdue = "__import__('time').time() - lease_until.timestamp()"
        lease = f"Job.objects.filter(id={running!r}).values_list('lease_until', flat=True)"
        eventually(lambda: live.ask(f"[{overdue} for lease_until in {lease}]")[0] > 1, every=0.1)
    assert_each_posts_once(live, jobs, "locked")
    live.open("locked1")
    live.wait_for("succeeded", running)
    assert live.outcomes(running) == ["succeeded"]
    assert live.worker() is worker


def test_one_of_three_beats_is_killed_while_it_fires_a_tick(live):
    live.worker()
    ticks = "Job.objects.filter(name__startswith='faults.tick')"
    beats = {beat.pid: beat for beat in [live.site.beat(wait=False) for _ in range(3)]}
    try:
        eventually(lambda: len(live.ask("presence.present('beat', here=True)")) == 3, timeout=60, every=0.1)
        first_ticks = live.ask(f"{FAULTS}.first_ticks()")
        (live.site.folder / "beat.trap").touch()
        beats.pop(pid_at(live, "beat")).kill()
        enough = max(200, live.ask(f"{ticks}.count()") + 100)
        eventually(lambda: live.ask(f"{ticks}.count()") >= enough, timeout=40, every=0.1)
    finally:
        for beat in beats.values():
            beat.send_signal(signal.SIGTERM)
    assert [beat.wait() for beat in beats.values()] == [0, 0]

    assert len(first_ticks) == 50
    assert live.ask(f"{FAULTS}.first_ticks()") == first_ticks
    jobs = live.ask(f"list({ticks}.values_list('id', flat=True))")
    assert (live.site.folder / "beat.job").read_text() not in jobs  # Another beat fired that tick.
    live.wait_for("succeeded", *jobs)
    assert live.entries("tick-") == sorted(f"tick-{job}" for job in jobs)


def test_a_worker_is_frozen_past_its_lease_and_records_nothing_when_it_wakes(live):
    sleeper = live.worker()
    held = hold(live, "ice-a", "ice-b")
    jobs = post_all(live, labels("ice"))
    with frozen(live, sleeper):
        other = live.site.worker("--without-gossip", concurrency=3)
        live.wait_at("ice-a2")
        live.wait_at("ice-b2")
        assert_each_posts_once(live, jobs, "ice")
        claims = [live.job(job)["claim"] for job in held]
        live.open("ice-a1")
        live.open("ice-b1")
    for job, claim in zip(held, claims, strict=True):
        sleeper.wait_for_log(f"{job} lost its claim")
        assert live.job(job)["claim"] == claim
    live.open("ice-a2")
    live.open("ice-b2")
    live.wait_for("succeeded", *held)
    assert [live.outcomes(job) for job in held] == [["crashed", "succeeded"]] * 2
    assert live.ask(f"[job.result for job in Job.objects.filter(id__in={held!r})]") == [2, 2]
    assert other.stop() == 0


@on_postgres
def test_frozen_atomic_jobs_are_rescued_at_their_hard_limit_and_commit_nothing_when_they_wake(live):
    """One is between statements, and one is in a statement, which no idle timeout would end."""
    sleeper, names = live.worker(), labels("hard")
    calls = [(names[0], "hard", False), (names[1], "hard", True)]
    held = live.ask(f"[{FAULTS}.post_in_time.enqueue(*call).id for call in {calls!r}]")
    live.wait_at("hard")
    wait_for_a_statement_that_sleeps(live)
    with frozen(live, sleeper):
        jobs = held + post_all(live, names[2:])
        other = live.site.worker("--without-gossip")
        assert_each_posts_once(live, jobs, "hard")
        live.open("hard")
    assert sleeper.stop() == 0  # It waits for both to end, or kills them.
    assert [live.outcomes(job) for job in held] == [["crashed", "succeeded"]] * 2
    assert_each_posts_once(live, jobs, "hard")
    crashes = f"Attempt.objects.filter(job__in={held!r}, outcome='crashed')"
    assert min(live.ask(f"[(it.finished_at - it.started_at).total_seconds() for it in {crashes}]")) >= 3.5
    assert other.stop() == 0


@on_sqlite
def test_a_frozen_atomic_job_keeps_sqlite_and_its_claim_until_it_wakes(live):
    worker = live.worker()
    jobs, hit = post_up_to_a_gate(live, "thaw")
    worker.freeze()
    try:
        with (
            closing(sqlite3.connect(sqlite_file(live), timeout=2.5)) as database,  # Longer than a lease.
            pytest.raises(sqlite3.OperationalError, match="locked"),
        ):
            database.execute("BEGIN IMMEDIATE")
        live.open("thaw")
    finally:
        worker.thaw()
    assert_each_posts_once(live, jobs, "thaw")
    assert live.outcomes(hit) == ["succeeded"]
