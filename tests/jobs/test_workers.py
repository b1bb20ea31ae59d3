"""Real workers, beats and Redis, on both databases. The tests of one database share a deployment."""

import os
import re
import signal
import time
from collections import Counter
from uuid import uuid4

import pytest
import requests

from tests.jobs.deployment import deployed
from tests.support.databases import migrated_copy
from tests.support.servers import free_port
from tests.support.waiting import eventually

# One xdist worker runs all the tests of a database, or each would start that deployment for itself.
SQLITE, POSTGRES = (
    pytest.param(name, marks=pytest.mark.xdist_group(f"jobs-{name}")) for name in ("sqlite", "postgres")
)


@pytest.fixture(scope="module", params=[SQLITE, POSTGRES])
def live(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    url = migrated_copy(request, request.param, folder)
    with deployed(folder / "site", url) as deployment:
        yield deployment


NORMAL_LIST = "celery\x06\x166"  # Redis has a list for each priority.

on_one_database = pytest.mark.parametrize("live", [SQLITE], indirect=True)


def labels(prefix, count):
    return [f"{prefix}{number:03}" for number in range(count)]


def post_all(live, labels):
    return live.ask(f"[post.enqueue(label).id for label in {labels!r}]")


def test_a_job_runs_once_its_transaction_commits_and_never_after_a_rollback(live):
    live.worker()
    live.ask("in_transaction(lambda: post.enqueue('txn-undone').id, commit=False)")
    job = live.ask("in_transaction(lambda: post.enqueue('txn-kept').id, commit=True)")
    live.wait_for("succeeded", job)
    assert live.entries("txn-") == ["txn-kept"]
    assert live.job(job)["worker"].startswith("worker")


def test_a_failing_job_is_retried_until_it_succeeds(live):
    live.worker()
    job = live.ask("flaky.enqueue().id")
    live.wait_for("succeeded", job)
    assert live.outcomes(job) == ["failed", "failed", "succeeded"]


def test_jobs_and_plain_tasks_leave_nothing_in_their_database_session(live):
    live.worker()
    live.ask("[untidy_task.delay('untidy').id for _ in range(4)]")
    live.wait_for("failed", *live.ask("[untidy_hook.enqueue('untidy').id for _ in range(4)]"))
    jobs = live.ask("[job.enqueue('untidy').id for job in [untidy, untidy_atomic, tenant] * 4]")
    live.wait_for("succeeded", *jobs)
    eventually(lambda: len(live.entries("untidy")) == 20)
    assert {tuple(live.outcomes(job)) for job in jobs} == {("succeeded",)}


@on_one_database
def test_an_ended_attempt_cannot_be_terminated_and_only_the_latest_can_be_revoked(live):
    live.worker()
    job = live.ask("patient.enqueue().id")

    def is_spared(task_id, terminate):
        other = live.ask("patient.enqueue().id")  # A worker deals with revocations in order.
        live.wait_for("scheduled", job, other)
        live.ask(f"plain.app.control.revoke({task_id!r}, terminate={terminate})")
        live.ask(f"plain.app.control.revoke({live.job(other)['task_id']!r})")
        live.wait_for("cancelled", other)
        return live.job(job)["state"] == "scheduled"

    live.wait_for("scheduled", job)
    first = live.job(job)["task_id"]
    assert is_spared(first, terminate=True)
    assert live.ask(f"control.retry({job!r})")
    assert is_spared(first, terminate=False)
    assert not is_spared(live.job(job)["task_id"], terminate=False)


def test_one_key_gives_one_job_to_racing_threads(live):
    enqueue = "lambda _: (post.using(key='race').enqueue('race').id, connection.close())[0]"
    ids = live.ask(
        f"list(__import__('concurrent.futures').futures.ThreadPoolExecutor(8).map({enqueue}, range(16)))"
    )
    assert len(set(ids)) == 1


def test_a_job_that_holds_the_gil_still_has_its_lease_renewed(live):
    live.worker()
    job = live.ask("hold_the_gil.enqueue('gil').id")
    live.wait_at("gil")
    live.wait_for_heartbeat(job)
    live.open("gil")
    live.wait_for("succeeded", job)
    assert live.outcomes(job) == ["succeeded"]


@on_one_database
def test_a_job_that_kills_its_process_stops_after_three_crashes_and_its_hook_is_called(live):
    live.worker()
    job = live.ask("crash.enqueue('crash-hook').id")
    live.wait_for("failed", job)
    assert live.outcomes(job) == ["crashed"] * 3
    assert live.entries("crash-hook") == ["crash-hook"]


def test_a_job_that_saves_its_checkpoint_with_each_batch_outlives_its_crashes_and_repeats_nothing(live):
    live.worker()
    job = live.ask("fragile.enqueue(4).id")
    live.wait_for("succeeded", job)
    assert live.outcomes(job) == ["crashed"] * 3 + ["succeeded"]
    assert live.entries("fragile-") == [f"fragile-{batch}" for batch in range(4)]


def test_a_worker_calls_a_failure_hook_again_until_it_succeeds(live):
    live.worker()
    live.wait_for("failed", live.ask("ship.enqueue('refund').id"))
    live.open("refund")
    assert eventually(lambda: live.entries("refund"), 40) == ["refund"]


@on_one_database
def test_a_job_that_ignores_its_timeout_is_killed(live):
    live.worker()
    job = live.ask("stubborn.enqueue().id")
    live.wait_for("failed", job)
    assert "ignored its timeout" in live.job(job)["error"]


def test_a_wiped_redis_loses_no_job_and_a_backlog_needs_few_messages(live):
    live.worker()
    blockers = live.ask("[note.enqueue('blocker', 'wipe').id for _ in range(2)]")
    live.wait_for("running", *blockers)
    jobs = post_all(live, labels("wipe-", 40))
    for _ in range(3):  # Several sweeps look at the backlog meanwhile.
        live.wait_for_heartbeat(blockers[0])
    with live.site.redis.client() as redis:
        assert 1 <= redis.llen(NORMAL_LIST) < 20
        redis.flushall()
    live.open("wipe")
    live.wait_for("succeeded", *jobs)
    assert live.entries("wipe-") == labels("wipe-", 40)


@on_one_database
def test_enqueue_does_not_wait_for_a_frozen_redis_and_the_jobs_run_when_it_is_back(live):
    live.worker()
    live.site.redis.freeze()
    try:
        started = time.monotonic()
        jobs = post_all(live, labels("frozen-", 20))
        assert time.monotonic() - started < 8  # Twenty timeouts would be 10 s, and Celery's own way minutes.
        live.site.redis.kill()
    finally:
        live.site.redis.start()
    live.wait_for("succeeded", *jobs)
    assert live.entries("frozen-") == labels("frozen-", 20)


@on_one_database
def test_flower_shows_names_retries_and_failures_and_its_revoke_cancels_the_job(live):
    live.worker()
    port = free_port()
    flower = live.site.start(
        "flower", "-m", "celery", "-A", "project", "flower", f"--port={port}", "--basic-auth=ops:secret"
    )

    def seen():
        try:
            tasks = requests.get(f"http://127.0.0.1:{port}/api/tasks", auth=("ops", "secret"), timeout=5)
        except requests.ConnectionError:
            return Counter()
        return Counter((task["name"], task["state"]) for task in tasks.json().values())

    flower.wait_until(lambda: live.ask("plain.delay('plain').id") and seen()["ledger.tasks.plain", "SUCCESS"])
    live.ask("flaky.enqueue().id, refuse.enqueue().id")
    expected = {
        ("seawall.ledger.flaky", "RETRY"): 2,
        ("seawall.ledger.flaky", "SUCCESS"): 1,
        ("seawall.ledger.refuse", "FAILURE"): 1,
    }
    flower.wait_until(lambda: expected.items() <= seen().items())
    assert "raised expected: Fail('no such account')" in live.worker().log  # So with no traceback.

    job = live.ask("note.enqueue('revoked', 'revoke').id")
    live.wait_at("revoke")
    revoke = f"http://127.0.0.1:{port}/api/task/revoke/{live.job(job)['task_id']}?terminate=true"
    requests.post(revoke, auth=("ops", "secret"), timeout=20).raise_for_status()
    live.wait_for("cancelled", job)
    assert "Flower" in live.job(job)["cancelled_by"]

    def linked(job):
        """What Flower's task list shows for the search in the admin's link."""
        query = {
            "draw": 1,
            "start": 0,
            "length": 9,
            "search[value]": f"name:seawall.ledger.note kwargs:{job}",
        }
        query |= {"order[0][column]": 0, "order[0][dir]": "asc", "columns[0][data]": "name"}
        url = f"http://127.0.0.1:{port}/tasks/datatable"
        found = requests.get(url, query, auth=("ops", "secret"), timeout=5)
        return [task["state"] for task in found.json()["data"]]

    flower.wait_until(lambda: linked(job) == ["REVOKED"])
    assert linked(uuid4()) == []

    job = live.ask("hold_the_gil.enqueue('terminate').id")  # Only the end of its process can stop it.
    live.wait_at("terminate")
    revoke = f"http://127.0.0.1:{port}/api/task/revoke/{live.job(job)['task_id']}?terminate=true"
    requests.post(revoke, auth=("ops", "secret"), timeout=20).raise_for_status()
    live.wait_for("cancelled", job)
    live.open("terminate")
    flower.wait_until(lambda: seen()["seawall.ledger.hold_the_gil", "REVOKED"])
    assert all(name.startswith(("seawall.ledger.", "ledger.")) for name, _ in seen() if name)

    job = live.ask("patient.enqueue().id")  # Flower offers Revoke on a task that shows RETRY.
    eventually(lambda: live.outcomes(job) == ["failed"])
    revoke = f"http://127.0.0.1:{port}/api/task/revoke/{live.job(job)['task_id']}"
    requests.post(revoke, auth=("ops", "secret"), timeout=20).raise_for_status()
    live.wait_for("cancelled", job)
    flower.kill()


def spans(live, jobs):
    times = "values_list('started_at', 'finished_at')"
    attempts = f"Attempt.objects.filter(job__in={jobs!r}).order_by('started_at').{times}"
    return live.ask(f"[[moment.timestamp() for moment in span] for span in {attempts}]")


def test_limits_and_batches_hold_across_workers(live):
    live.worker()
    second = live.site.worker("--without-gossip", concurrency=3)
    capped = live.ask("[row.id for row in brief.using(concurrency=2, limit_key='c').enqueue_many([()] * 40)]")
    paced = live.ask("[row.id for row in brief.using(rate='5/250ms', limit_key='r').enqueue_many([()] * 20)]")
    last = live.ask(f"brief.using(after_ended={capped + paced!r}).enqueue().id")
    live.wait_for("succeeded", last)
    second.stop()

    runs = spans(live, capped)
    assert len(runs) == 40
    assert max(sum(start <= moment < end for start, end in runs) for moment, _ in runs) == 2
    starts = [start for start, _ in spans(live, paced)]
    assert len(starts) == 20
    # A start is counted a moment before it is written down.
    assert all(later - earlier > 0.15 for earlier, later in zip(starts, starts[5:], strict=False))
    assert spans(live, [last])[0][0] >= max(end for _, end in spans(live, capped + paced))


@on_one_database
def test_an_urgent_job_behind_ten_thousand_starts_next(live):
    live.worker()
    blockers = live.ask("[note.enqueue('blocker', f'urgent{n}').id for n in range(2)]")
    live.wait_for("running", *blockers)
    live.ask("len(brief.enqueue_many([()] * 10_000))")
    urgent = live.ask("note.using(priority='urgent').enqueue('urgent', 'urgent-next').id")
    live.open("urgent0")
    live.wait_for("running", urgent)
    live.wait_for_heartbeat(urgent)
    assert (
        live.ask("Job.objects.filter(name='ledger.brief', state='queued').update(state='cancelled')")
        == 10_000
    )
    live.open("urgent1")
    live.open("urgent-next")
    live.wait_for("succeeded", urgent, *blockers)


def test_cancelling_a_running_job_stops_its_sql_and_kills_one_that_will_not_stop(live):
    worker = live.worker()
    logged = len(worker.log)
    obeys, ignores = live.ask("query.enqueue('cancel-sql').id, unstoppable.enqueue('cancel-unstoppable').id")
    live.wait_at("cancel-sql")
    live.wait_at("cancel-unstoppable")
    assert live.ask(f"control.cancel({obeys!r}), control.cancel({ignores!r})") == [True, True]
    live.wait_for("cancelled", obeys, ignores)
    assert live.outcomes(obeys) == live.outcomes(ignores) == ["cancelled"]
    assert re.findall(r"whose job (\S+) ignored being cancelled", worker.log[logged:]) == [ignores]


@pytest.mark.parametrize("live", [POSTGRES], indirect=True)
def test_a_job_that_returned_in_time_is_not_killed_while_it_waits_to_record_its_success(live):
    worker = live.worker()
    job = live.ask("punctual.enqueue('punctual').id")
    live.wait_at("punctual")
    live.ask(f"lock_past_the_hard_limit({job!r}, 'punctual')")
    assert eventually(lambda: live.outcomes(job)) == ["succeeded"]
    assert f"whose job {job} ignored" not in worker.log


@pytest.mark.parametrize("live", [POSTGRES], indirect=True)
def test_an_atomic_job_shows_its_progress_before_it_commits_and_can_be_cancelled(live):
    live.worker()
    job = live.ask("reporting.enqueue('progress').id")
    live.wait_at("progress")
    assert (live.job(job)["progress"], live.job(job)["progress_note"]) == (0.25, "reading")
    assert live.ask(f"control.cancel({job!r})")
    live.wait_for("cancelled", job)


@on_one_database
def test_a_shutdown_by_remote_control_puts_a_running_job_back(live):
    worker = live.worker()
    job = live.ask("note.enqueue('remote', 'remote-shutdown').id")
    live.wait_at("remote-shutdown")
    live.ask("plain.app.control.shutdown()")
    eventually(lambda: not worker.running, timeout=40)
    assert f"{job} is stopped by a shutdown" in worker.log
    assert live.ask(f"control.cancel({job!r})")


@on_one_database
def test_a_job_that_a_worker_does_not_know_waits_for_one_that_does(live):
    old = live.worker()
    live.site.write("newer/tasks.py", "from jobs import job\njob(name='newer.work')(lambda: None)")
    job = live.ask("__import__('newer.tasks') and control.enqueue('newer.work', {}).id")
    old.wait_for_log(f"has no job newer.work; {job} waits")
    assert live.job(job)["state"] == "queued"
    new = live.site.worker("--without-gossip", "--include=newer.tasks", concurrency=1)
    old.stop()
    live.wait_for("succeeded", job)
    assert live.outcomes(job) == ["succeeded"]
    new.stop()


def test_a_shutdown_puts_back_at_no_cost_what_does_not_finish_in_time(live):
    live.worker().stop()
    worker = live.worker(concurrency=3)
    jobs = live.ask("[job.enqueue(f'down-{n}').id for n, job in enumerate([resumable, query, unstoppable])]")
    for number in range(3):
        live.wait_at(f"down-{number}")
    assert worker.stop() == 0
    live.open("down-1")
    live.open("down-2")
    rows = list(map(live.job, jobs))
    assert {(row["attempt"], row["failures"], row["crashes"], row["claim"]) for row in rows} == {
        (0, 0, 0, None)
    }
    named = re.findall(r"whose job (\S+) ignored the shutdown", worker.log)
    assert jobs[2] in named
    assert jobs[0] not in named
    assert f"{jobs[1]} is stopped by a shutdown" in worker.log

    live.worker()
    live.wait_for("succeeded", *jobs)
    assert "resumed from page 7" in live.job(jobs[0])["stored_result"]


def test_two_beats_fire_each_tick_once(live):
    beats = [live.site.beat(wait=False) for _ in range(2)]
    eventually(lambda: len(live.ask("presence.present('beat', here=True)")) == 2, timeout=60)
    ticks = "Job.objects.filter(name='ledger.tick').count()"
    due = "Schedule.objects.get(name='ledger.tick').next_run_at.timestamp()"
    first_due, before = live.ask(f"{due}, {ticks}")
    eventually(lambda: live.ask(ticks) >= before + 2, timeout=40)
    assert [beat.stop() for beat in beats] == [0, 0]

    assert live.ask(ticks) - before <= round(live.ask(due) - first_due)
    assert live.ask("presence.present('beat')") == []
    assert live.ask("Schedule.objects.filter(name='jobs.prune').exists()")


@on_one_database
def test_a_beat_schedule_entry_fires_beside_ours(live):
    live.worker()
    live.site.write(
        "with_entry.py",
        """
        from project.settings import *
        CELERY_BEAT_SCHEDULE = {"plain": {"task": "ledger.tasks.plain", "schedule": 1, "args": ["entry"]}}
        """,
    )
    ticks = "Job.objects.filter(name='ledger.tick').count()"
    before = live.ask(ticks)
    beat = live.site.beat(env={"DJANGO_SETTINGS_MODULE": "with_entry"})
    eventually(lambda: live.entries("entry") and live.ask(ticks) > before, timeout=40, every=0.1)
    assert beat.stop() == 0


def test_a_worker_that_is_killed_loses_no_job_and_repeats_no_atomic_effect(live):
    worker = live.worker()
    jobs = live.ask(
        "in_transaction(lambda: [post.enqueue(label, 'kill' if label == 'kill-010' else '').id "
        f"for label in {labels('kill-', 40)!r}], commit=True)"
    )
    live.wait_at("kill")
    worker.kill()
    live.open("kill")
    live.worker()
    live.wait_for("succeeded", *jobs)
    assert live.entries("kill-") == labels("kill-", 40)
    assert live.outcomes(jobs[10]) == ["crashed", "succeeded"]


def test_sigterm_to_the_workers_whole_group_lets_a_running_job_finish(live):
    worker = live.worker()
    job = live.ask("note.enqueue('term', 'term').id")
    live.wait_at("term")
    assert worker.pid in live.ask("[process.pid for process in presence.present('worker')]")
    os.killpg(worker.pid, signal.SIGTERM)
    worker.wait_for_log("Warm shutdown")
    live.wait_for_heartbeat(job)
    live.open("term")
    assert worker.wait() == 0
    assert live.outcomes(job) == ["succeeded"]
    assert worker.pid not in live.ask("[process.pid for process in presence.present('worker')]")


@on_one_database
def test_a_cold_shutdown_does_not_wait_for_a_running_job(live):
    worker = live.worker()
    job = live.ask("note.enqueue('cold', 'cold').id")
    live.wait_at("cold")
    worker.stop(signal.SIGQUIT)
    eventually(lambda: not worker.survivors())
    live.open("cold")
    assert live.job(job)["state"] in ("running", "scheduled", "queued")
