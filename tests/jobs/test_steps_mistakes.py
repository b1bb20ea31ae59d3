"""Ways in which a job with steps could repeat an effect, lose an undo or get a wrong result."""

import asyncio
from decimal import Decimal
from typing import Annotated

import pytest
from django.contrib.auth.models import Group
from django.db import OperationalError, transaction
from pydantic import AfterValidator

from jobs import Fail, control, job, steps
from jobs.execution import cancel_files
from jobs.models import Job
from jobs.steps import records
from jobs.testing import drain
from seawall import Cancelled, cancellation
from tests.jobs.test_steps import declared, now

pytestmark = pytest.mark.django_db


def with_a_fallback(charge, log, timeout=60, **options):
    def flow():
        try:
            steps.run("charge", charge, **options)
        except Exception:
            steps.run("charge another card", log.append, "another card")
        steps.sleep("pause", 5)

    return declared(flow, retry_on=KeyError, timeout=timeout).enqueue()


@pytest.mark.django_db(transaction=True)
def test_a_step_that_has_committed_does_not_raise_what_its_commit_hook_raised():
    def charge():
        Group.objects.create(name="charged")
        transaction.on_commit(lambda: 1 / 0)

    row = with_a_fallback(charge, log := [], atomic=True)
    drain("1h")
    assert (log, Group.objects.count(), now(row).state) == ([], 1, "succeeded")


@pytest.mark.parametrize("write", ["load", "begin", "finish"])
def test_a_job_cannot_take_a_failure_of_the_records_for_a_failure_of_its_step(monkeypatch, write):
    def fail_once(*_):
        monkeypatch.undo()
        raise OperationalError

    monkeypatch.setattr(records, write, fail_once)
    row = with_a_fallback(int, log := [])
    drain("1h")
    assert (log, now(row).state) == ([], "succeeded")


def test_any_error_in_storing_a_result_stops_the_job_and_does_not_repeat_the_step():
    log = []

    def charge() -> Annotated[int, AfterValidator(lambda n: {}[n])]:
        log.append("charge")
        return 1

    row = declared(lambda: steps.run("charge", charge)).enqueue()
    drain("1d")
    assert (log, now(row).needs_operator) == (["charge"], True)


def price() -> Decimal:
    return Decimal("9.90")


def nothing() -> None: ...


@pytest.mark.parametrize(("before", "after"), [(price, lambda: price()), (nothing, price), (price, nothing)])
def test_a_changed_annotation_stops_the_job_and_does_not_change_the_results_type(before, after):
    function, got = before, []

    def flow():
        got.append(steps.run("price", function))
        steps.wait_for("go")

    row = declared(flow).enqueue()
    drain()
    function = after
    steps.emit("go")
    drain()
    assert (got, now(row).needs_operator) == ([before()], True)
    function = before
    control.retry(row.id)
    drain()
    assert (got, now(row).state) == ([before()] * 2, "succeeded")


@pytest.mark.parametrize("is_caught", [False, True])
def test_a_gathered_step_that_raises_is_retried_unless_the_job_has_acted_on_the_error(is_caught):
    log = []

    def flaky():
        log.append("flaky")
        if log.count("flaky") < 3:
            raise OSError

    async def flow():
        both = steps.arun("flaky", flaky), steps.arun("other", log.append, "other")
        error, _ = await asyncio.gather(*both, return_exceptions=True)
        if error and not is_caught:
            raise error
        await steps.asleep("pause", 5)

    row = declared(flow).enqueue()
    drain("1h")
    assert (log, now(row).state) == (["flaky", "other"] + ["flaky"] * (0 if is_caught else 2), "succeeded")


def test_an_undo_does_not_wait_behind_its_own_failed_job_for_their_order_key():
    log = []
    refund = job(name="test.refund", order_key="order:7")(lambda result: log.append("refund"))

    def flow():
        steps.run("charge", int, undo=refund)
        raise Fail("No label.")

    declared(flow, order_key="order:7").enqueue()
    later = job(name="test.later", order_key="order:7")(lambda: None).enqueue()
    drain("1h")
    assert (log, now(later).state) == (["refund"], "waiting")


@pytest.mark.django_db(transaction=True)
def test_on_sqlite_a_job_in_a_step_is_cancelled_through_a_file_because_the_step_may_have_the_lock():
    def flow():
        outside = cancel_files.applies_to(Job.objects.get())
        return outside, steps.run("look", lambda: cancel_files.applies_to(Job.objects.get()))

    row = declared(flow).enqueue()
    drain()
    assert now(row).result == [False, True]


def test_a_step_that_its_timeout_stopped_is_run_again_although_the_job_caught_an_error():
    log = []

    def charge():
        log.append("charge")
        if len(log) == 1:
            try:
                cancellation.sleep(60)
            except Cancelled:
                raise OSError from None  # As a library may.

    row = with_a_fallback(charge, log, timeout=0.5)
    drain("1h")
    assert (log, now(row).state) == (["charge", "charge"], "succeeded")


@pytest.mark.parametrize(
    ("options", "order"),
    [
        ({"order_key": "7"}, "1a 1b 2a 2b"),
        ({"debounce": 1, "debounce_key": "7"}, "1a 1b 2a 2b"),
        ({"concurrency": 1}, "1a 2a 2b 1b"),
        ({"after": True}, "1a 1b 2a 2b"),
    ],
)
def test_a_job_that_waits_keeps_its_key_and_its_dependents_but_not_its_permit(options, order):
    log = []

    def flow(n: int):
        steps.run("a", log.append, f"{n}a")
        steps.wait_for(f"go:{n}")
        steps.run("b", log.append, f"{n}b")

    flow = declared(flow, **({} if "after" in options else options))
    first = flow.enqueue(1)
    drain(5)
    (flow.using(after=[first.id]) if "after" in options else flow).enqueue(2)
    for n in (2, 1):
        steps.emit(f"go:{n}")
        drain(5)
    assert log == order.split()
