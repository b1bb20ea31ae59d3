"""The guarantees of steps, with real workers on PostgreSQL that are killed and frozen."""

import os
import signal

import pytest

from tests.jobs.deployment import deployed
from tests.support.databases import migrated_copy
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("steps-postgres")

FLOWS = "__import__('ledger.flows').flows"
WITH_FLOWS = ("--include", "ledger.flows")


@pytest.fixture(scope="module", params=["postgres"])
def live(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    with deployed(folder / "site", migrated_copy(request, request.param, folder)) as deployment:
        deployment.ask(f"bool(connection.cursor().execute({FLOWS}.SLOW_COMMITS))")
        yield deployment


@pytest.fixture(autouse=True)
def worker(live):
    return live.worker(*WITH_FLOWS)


def enqueue(live, name, *arguments):
    return live.ask(f"{FLOWS}.{name}.enqueue(*{arguments!r}).id")


def result(live, job):
    live.wait_for("succeeded", job)
    return live.ask(f"Job.objects.get(id={job!r}).result")


def kill_in_its_commit(live, label):
    sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    eventually(lambda: live.ask(f"connection.cursor().execute({sleeping!r}).fetchone()"), timeout=40)
    os.kill(int((live.site.folder / f"{label}.pid").read_text()), signal.SIGKILL)


def test_steps_cost_no_reset_of_the_session(live):
    assert result(live, enqueue(live, "tidy")) is True


def test_a_job_that_is_killed_in_and_after_its_steps_writes_each_once(live):
    job = enqueue(live, "fragile", 3)
    live.wait_for("succeeded", job)
    assert live.entries("fragile") == ["fragile-0", "fragile-1", "fragile-2"]
    assert live.outcomes(job) == ["crashed"] * 4 + ["succeeded"]


def test_an_async_job_that_is_killed_in_a_step_writes_each_once(live):
    job = enqueue(live, "gathering", "async")
    eventually(lambda: "async-2" in live.entries("async"), timeout=40)
    live.ask(f"{FLOWS}.steps.emit('async', 'came')")
    assert (result(live, job), live.entries("async")) == ("came", ["async-0", "async-1", "async-2"])


def test_a_step_whose_commit_outlives_its_process_is_not_run_again(live):
    job = enqueue(live, "slow", "slow-once")
    kill_in_its_commit(live, "slow-once")
    live.ask(f"{FLOWS}.steps.emit('slow-once')")
    live.wait_for("succeeded", job)
    assert (live.entries("slow-once"), live.outcomes(job)) == (["slow-once"], ["crashed", "succeeded"])


def test_a_step_whose_commit_outlives_its_cancelled_job_is_undone_first(live):
    job = enqueue(live, "slow", "slow-undone")
    eventually((live.site.folder / "slow-undone.pid").exists, timeout=40)
    kill_in_its_commit(live, "slow-undone")
    live.ask(f"control.cancel({job!r})")
    eventually(lambda: live.entries("undo first slow-undone"), timeout=40)
    undone = "Entry.objects.filter(label__regex='^undo.*slow-undone').order_by('id')"
    assert live.ask(f"[each.label for each in {undone}]") == ["undo slow-undone", "undo first slow-undone"]


def test_a_step_at_repeatable_read_outlasts_heartbeats_and_can_enqueue_a_dependent(live):
    job = enqueue(live, "snapshot", "snapshot")
    live.wait_at("snapshot")
    live.wait_for_heartbeat(job)
    live.open("snapshot")
    eventually(lambda: live.entries("undo snapshot"), timeout=40)
    assert live.entries("snapshot") == ["snapshot"]


def test_a_step_whose_program_was_killed_by_a_cancel_has_not_finished(live):
    job = enqueue(live, "convert", "convert")
    live.wait_at("convert")
    live.ask(f"control.cancel({job!r})")
    live.wait_for("cancelled", job)
    assert live.ask(f"Job.objects.get(id={job!r}).steps.get().finished_at") is None


def test_a_cancel_rolls_back_the_atomic_step_that_is_running_and_undoes_the_one_before(live):
    job = enqueue(live, "patient", "cancel")
    live.wait_at("cancel")
    live.ask(f"control.cancel({job!r})")
    assert eventually(lambda: live.entries("undo cancel"), timeout=40) == ["undo cancel-before"]
    assert live.entries("cancel") == ["cancel-before"]


def test_no_event_is_lost_to_a_race_with_its_wait(live):
    jobs = live.ask(f"{FLOWS}.race('race', 20, 600)")
    assert [result(live, job) for job in jobs] == ["came"] * 20


def test_a_wait_whose_event_races_its_timeout_has_one_outcome(live):
    jobs = live.ask(f"{FLOWS}.race('late', 20, 0.02)")
    outcomes = [f"late-{n} {result(live, job)}" for n, job in enumerate(jobs)]
    assert live.entries("late-") == sorted(outcomes)


def test_an_event_from_a_long_transaction_arrives_although_nothing_runs_after_its_commit(live):
    assert result(live, live.ask(f"{FLOWS}.emit_slowly_and_die('orphan')")) == "came"


def test_a_shutdown_in_a_step_spends_no_retry_and_undoes_nothing(live):
    job = enqueue(live, "patient", "stop")
    live.wait_at("stop")
    live.stop_worker()
    live.worker(*WITH_FLOWS)
    live.wait_for("succeeded", job)
    assert (live.entries("stop"), live.entries("undo stop")) == (["stop", "stop-before"], [])


def test_a_frozen_worker_records_nothing_once_another_has_its_job(live, worker):
    plain, atomic = enqueue(live, "gated", "plain", False), enqueue(live, "gated", "atomic", True)
    live.wait_at("plain")
    live.wait_at("atomic")
    worker.freeze()
    try:
        other = live.site.worker("--without-gossip", *WITH_FLOWS)
        assert result(live, plain) == 2
        assert live.job(atomic)["attempt"] == 1  # Its transaction holds the job until the hard limit.
        live.ask(f"Job.objects.filter(id={atomic!r}).update(started_at='2020-01-01T00:00Z')")
        assert result(live, atomic) == 2
        live.open("plain")
        live.open("atomic")
    finally:
        worker.thaw()
    other.kill()
    worker.stop()  # It first lets its two runs end.
    assert live.entries("atomic") == ["atomic", "atomic-after", "atomic-before"]
    assert live.entries("plain") == ["plain", "plain", "plain-after", "plain-before"]
    assert live.ask(f"Job.objects.get(id={plain!r}).steps.get(name='gated').result") == 2
