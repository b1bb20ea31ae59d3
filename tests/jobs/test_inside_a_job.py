"""Results, progress and checkpoints."""

import asyncio
import itertools
from datetime import date
from decimal import Decimal

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from hypothesis import given
from hypothesis import strategies as st

from jobs import Retry, control, current_job, job
from jobs.execution import outcomes
from jobs.models import Job
from jobs.testing import drain
from outbound import session
from outbound.testing import Reply, Upstream
from seawall.testing import recording
from tests.jobs.running import start

pytestmark = pytest.mark.django_db


def ran(function, ahead=0, **options):
    row = job(name="test.work", **options)(function).enqueue()
    drain(ahead)
    row.refresh_from_db()
    return row


@pytest.mark.parametrize("atomic", [False, True])
def test_the_result_is_kept_as_json_holds_it(atomic):
    row = ran(lambda: {"total": Decimal("1.10"), "day": date(2026, 1, 2), "text": "a\0b"}, atomic=atomic)
    assert row.result == {"total": "1.10", "day": "2026-01-02", "text": "a\0b"}


@pytest.mark.parametrize("result", [object(), "x" * 300_000, itertools.count(), "\ud800"], ids=type)
def test_a_result_that_cannot_be_kept_does_not_make_the_job_run_again(result):
    with recording() as seen:
        row = ran(lambda: result)
    assert (row.state, row.attempt, row.result) == ("succeeded", 1, None)
    assert "jobs.result_dropped" in dict(seen)


def test_progress_in_a_tight_loop_costs_few_writes_and_the_last_report_is_kept():
    def count():
        for done in range(1, 2001):
            current_job().report_progress(done, 4000, f"row {done}\n")

    with CaptureQueriesContext(connection) as queries:
        row = ran(count)
    assert (row.progress, row.progress_note) == (0.5, "row 2000\\n")
    assert len(queries) < 100


def test_a_later_attempt_resumes_from_the_checkpoint_and_success_clears_it():
    found = []

    def copy():
        found.append(current_job().checkpoint)
        current_job().save_checkpoint({"page": len(found)})
        if len(found) < 3:
            raise Retry

    row = ran(copy, ahead="1h")
    assert found == [None, {"page": 1}, {"page": 2}]
    assert (row.state, row.stored_checkpoint) == ("succeeded", "")


def test_an_atomic_job_is_told_why_it_has_no_checkpoint():
    row = ran(lambda: current_job().save_checkpoint(1), atomic=True, retries=0)
    assert "An atomic job saves no checkpoint" in row.error


def test_a_worker_that_lost_its_claim_saves_no_checkpoint_and_stops():
    def zombie():
        Job.objects.update(claim=None)
        current_job().save_checkpoint(1)
        raise AssertionError("went on")

    row = ran(zombie)
    assert (row.stored_checkpoint, row.attempts.count()) == ("", 0)


def test_a_timeout_stops_the_jobs_outbound_call():
    with Upstream() as upstream:
        upstream.script("/slow", Reply(200, delay=8))  # Within the call's own timeouts.
        row = ran(lambda: session().get(f"{upstream.url}/slow").status_code, timeout=0.3, retries=0)
    assert "ran past its timeout" in row.error
    assert row.result is None


def test_a_timeout_interrupts_an_async_job_in_any_await():
    async def nap():
        await asyncio.sleep(60)

    assert "ran past its timeout" in ran(nap, timeout=0.05, retries=0).error


@pytest.mark.parametrize(("error", "state"), [(Retry(), "cancelled"), (None, "succeeded")])
def test_a_job_cancelled_as_it_ends_is_not_retried_but_work_that_is_done_stays_done(error, state):
    def work():
        assert control.cancel(current_job().id)
        if error:
            raise error

    row = ran(work)
    assert (row.state, row.cancel_requested, row.attempts.get().outcome) == (state, False, state)


def test_a_checkpoint_is_rolled_back_with_its_transaction():
    def work():
        current_job().save_checkpoint(1)
        with transaction.atomic():
            current_job().save_checkpoint(2)
            transaction.set_rollback(True)
        return current_job().checkpoint

    assert ran(work).result == 1


@given(st.lists(st.sampled_from(["", "1", "2"]), max_size=8))
def test_a_job_fails_at_the_third_crash_in_a_row_with_the_same_checkpoint(checkpoints):
    row = job(name="test.work")(lambda: None).enqueue()
    for count, checkpoint in enumerate(checkpoints, 1):
        Job.objects.filter(id=row.id).update(state="queued", stored_checkpoint=checkpoint)
        failed = outcomes.record_crash(start(row), Exception()).state == "failed"
        assert failed == (checkpoints[:count][-3:] == [checkpoint] * 3)
        if failed:
            break
