import subprocess
import sys
from contextlib import suppress

import pytest
from django.contrib.auth.models import Group
from django.db import transaction
from hypothesis import given
from hypothesis import strategies as st

from jobs import Fail, Retry, Snooze, control, current_job, job
from jobs.definition.registry import registry
from jobs.execution import policy
from jobs.models import Attempt, Job
from jobs.testing import drain
from seawall import Cancelled, cancellation
from seawall.cancellation.scopes import Scope
from seawall.testing import recording
from tests.jobs.running import run, start

pytestmark = pytest.mark.django_db


def raising(*errors, **options):
    """A job that raises `errors` in turn and then succeeds."""
    left = list(errors)

    @job(name="test.raising", **options)
    def raising(label: str = "") -> None:
        if label:
            Group.objects.create(name=f"{label} {len(left)}")
        if left:
            raise left.pop(0)

    return raising


def groups():
    return sorted(Group.objects.values_list("name", flat=True))


def waits(row):
    row.refresh_from_db()
    return (row.run_at - row.attempts.last().finished_at).total_seconds()


def test_each_attempt_is_recorded_with_its_worker_timing_and_traceback():
    row = raising(ValueError("bad \0 \ud800 byte")).enqueue()
    assert drain(ahead=60) == 2
    failed, succeeded = row.attempts.all()
    assert (failed.number, failed.outcome, failed.worker) == (1, "failed", "test")
    assert failed.error == r"ValueError: bad \x00 \ud800 byte"
    assert "raise left.pop(0)" in failed.traceback
    assert failed.started_at <= failed.finished_at <= succeeded.started_at
    row.refresh_from_db()
    assert (row.state, row.attempt, row.error, row.claim) == ("succeeded", 2, "", None)


def test_a_job_is_retried_ten_times_by_default():
    row = raising(*[ValueError()] * 20).enqueue()
    assert drain(ahead="30d") == 11
    row.refresh_from_db()
    assert row.state == "failed"


def test_a_job_knows_its_id_and_its_last_attempt_and_then_fails_for_good():
    seen = []

    @job(name="test.doomed", retries=5)
    def doomed() -> None:
        seen.append(current_job())
        raise OSError

    row = doomed.using(retries=2).enqueue()
    drain(ahead="1h")
    assert [(run.id, run.attempt, run.is_last_attempt) for run in seen] == [
        (row.id, 1, False),
        (row.id, 2, False),
        (row.id, 3, True),
    ]
    assert Job.objects.get().state == "failed"


def test_retries_wait_longer_each_time_unless_the_job_says_how_long():
    row = raising(OSError(), Retry(), Retry(after="10m"), retry_delay=100).enqueue()
    drain()
    assert 74 < waits(row) <= 100
    drain(ahead=101)
    assert 149 < waits(row) <= 200
    drain(ahead=201)
    assert waits(row) == pytest.approx(600, abs=1)


def test_fail_ends_a_job_at_once():
    raising(Fail("no such account")).enqueue()
    assert drain(ahead="1h") == 1
    assert Job.objects.values_list("state", "error").get() == ("failed", "Fail: no such account")


def test_snoozing_spends_no_attempt():
    raising(Snooze(30), Snooze(30), retries=0).enqueue()
    assert [drain(), drain(), drain(ahead=31), drain(ahead=31)] == [1, 0, 1, 1]
    assert list(Attempt.objects.values_list("number", "outcome")) == [(1, "succeeded")]


@pytest.mark.parametrize(
    ("body", "error"),
    [(lambda: cancellation.sleep(60), "past its timeout of 0.2 s"), (sys.exit, "stopped by SystemExit")],
)
def test_a_timeout_or_an_exit_fails_the_attempt(body, error):
    job(name="test.stopped", timeout=0.2)(lambda: body()).enqueue()
    drain()
    row = Job.objects.get()
    assert (row.state, row.failures) == ("scheduled", 1)
    assert error in row.error


def test_an_async_job_is_awaited():
    seen = []

    @job(name="test.async")
    async def later(number: int) -> None:
        await cancellation.asleep(0)
        seen.append((number, current_job().attempt))

    later.enqueue(4)
    drain()
    assert seen == [(4, 1)]


@pytest.mark.parametrize(("atomic", "kept"), [(True, ["x 0"]), (False, ["x 0", "x 1"])])
def test_only_an_atomic_job_undoes_the_writes_of_a_failed_attempt(atomic, kept):
    raising(OSError(), atomic=atomic).enqueue("x")
    drain(ahead=60)
    assert groups() == kept


@pytest.mark.parametrize("atomic", [True, False])
def test_an_attempt_that_lost_its_claim_records_nothing(atomic):
    @job(name="test.overtaken", atomic=atomic)
    def overtaken() -> None:
        Group.objects.create(name="effect")
        Job.objects.update(claim=current_job().id)

    row = overtaken.enqueue()
    with recording() as seen:
        assert run(row) is None
    assert (Job.objects.get().state, Attempt.objects.count()) == ("running", 0)
    assert groups() == ([] if atomic else ["effect"])
    assert [name for name, _ in seen] == ["jobs.superseded"]


def test_a_job_is_claimed_once():
    row = raising().enqueue()
    assert start(row, "first").worker == "first"
    assert start(row, "second") is None


@pytest.mark.django_db(transaction=True)
def test_an_atomic_job_whose_on_commit_hook_raises_has_still_succeeded():
    job(name="test.hooked", atomic=True)(lambda: transaction.on_commit(lambda: 1 / 0)).enqueue()
    with recording() as seen:
        assert drain(ahead=60) == 1
    assert Job.objects.get().state == "succeeded"
    assert "jobs.hook_failed" in dict(seen)


def test_stored_arguments_that_no_longer_fit_fail_once_and_can_be_replayed():
    original = raising()
    row = original.enqueue("x")
    del registry["test.raising"]
    job(name="test.raising")(lambda title="": None)
    assert drain(ahead="1h") == 1
    assert "`label` is in the stored job" in Job.objects.get(state="failed").error
    registry["test.raising"] = original
    assert control.retry(row.id)
    drain()
    assert groups() == ["x 0"]


def test_the_failure_hook_sees_the_failed_row_and_runs_only_for_the_final_failure():
    doomed, seen = raising(OSError(), OSError(), retries=1), []
    doomed.on_failure(lambda label: seen.append((label, Job.objects.get(id=current_job().id).state)))
    row = doomed.enqueue("x")
    drain(ahead=60)
    assert control.cancel(row.id)
    assert seen == [("x", "failed")]


def test_a_failure_hook_that_raises_is_undone_and_the_job_still_ends():
    doomed = raising(Fail())
    doomed.on_failure(lambda label: Group.objects.create(name="hook") and 1 / 0)
    doomed.enqueue()
    with recording() as seen:
        drain()
    assert (Job.objects.get().state, groups()) == ("failed", [])
    assert "jobs.hook_failed" in dict(seen)


def test_a_cancelled_job_calls_its_hook_and_does_not_run():
    waiting, seen = raising(), []
    waiting.on_failure(seen.append)
    row = waiting.enqueue("x")
    assert [control.cancel(row.id), control.cancel(row.id)] == [True, False]
    assert (drain(), seen) == (0, ["x"])


def test_the_hook_of_a_cancel_runs_even_if_the_caller_is_cancelled_meanwhile():
    waiting, seen = raising(), []
    waiting.on_failure(lambda label: seen.append(cancellation.cancelled()))
    row = waiting.enqueue()
    with Scope() as request:
        waiting.failure_hooks.insert(0, lambda label: request.cancel())
        with suppress(Cancelled):
            control.cancel(row.id)
    assert seen == [False]


def test_a_retried_job_has_all_its_retries_again_and_keeps_its_history():
    row = raising(OSError(), OSError(), OSError(), retries=1).enqueue()
    drain(ahead=60)
    assert control.retry(row.id)
    drain(ahead=60)
    assert [attempt.outcome for attempt in row.attempts.all()] == ["failed"] * 3 + ["succeeded"]
    assert not control.retry(row.id)


def test_a_job_keeps_only_its_latest_attempts(monkeypatch):
    monkeypatch.setattr(Attempt, "KEPT", 2)
    row = raising(*[Retry(0)] * 4).enqueue()
    drain(ahead=1)
    assert [attempt.number for attempt in row.attempts.all()] == [4, 5]


def test_drain_gives_up_on_a_job_that_enqueues_itself():
    endless = job(name="test.endless")(lambda: endless.enqueue())
    endless.enqueue()
    with pytest.raises(AssertionError, match="after 5 attempts"):
        drain(limit=5)


@given(st.integers(0, 20), st.lists(st.sampled_from(["error", "retry", "snooze", "crash"])), st.floats(0, 1))
def test_a_job_fails_exactly_when_its_retries_or_crashes_run_out(retries, outcomes, random):
    errors = {"error": OSError(), "retry": Retry(3), "snooze": Snooze(3)}
    failures = crashes = 0
    for outcome in outcomes:
        if outcome == "crash":
            decision = policy.after_crash(crashes=crashes)
        else:
            decision = policy.after_error(
                errors[outcome], failures=failures, retries=retries, delay=5, max_delay=60, random=random
            )
        failures += outcome in ("error", "retry")
        crashes += outcome == "crash"
        assert 0 <= decision.delay <= 60
        assert (decision.state == "failed") == (failures > retries or crashes == 3)
        if decision.state == "failed":
            break


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (ConnectionResetError(), "succeeded"),
        (Retry(), "succeeded"),
        (ExceptionGroup("", [ConnectionError()]), "succeeded"),
        (ExceptionGroup("", [ConnectionError(), KeyError()]), "failed"),
        (KeyError(), "failed"),
    ],
)
def test_with_retry_on_any_other_error_fails_the_job_at_once(error, state):
    raising(error, retry_on=ConnectionError).enqueue()
    drain(ahead=60)
    assert Job.objects.get().state == state


@pytest.mark.parametrize(
    "work", [lambda: cancellation.sleep(30), lambda: subprocess.check_call(["sleep", "30"])]
)
def test_a_timeout_is_retried_whatever_retry_on_lists(work):
    """A program that the timeout has stopped shows as a CalledProcessError."""
    job(name="test.slow", timeout=0.2, retry_on=())(work).enqueue()
    drain()
    assert Job.objects.get().state == "scheduled"
