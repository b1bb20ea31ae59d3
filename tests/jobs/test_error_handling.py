"""Rare turns of events that must cost a job nothing, and must not hold up any other."""

import asyncio
import sqlite3
import sys
import time
from contextlib import closing
from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.contrib.auth.models import Group, User
from django.db import OperationalError, connection
from django.utils import timezone

from jobs import Fail, Snooze, control, job
from jobs.execution import attempt_runner, outcomes
from jobs.execution.fetcher import Fetcher
from jobs.maintenance import periodic, releasing, rescue
from jobs.models import Job
from jobs.operating import operations
from jobs.operating.selection import JobSelection
from jobs.sql.leases import ExpiredLeases
from jobs.storage import limits
from jobs.testing import drain
from seawall import Cancelled, cancellation
from tests.jobs.running import start
from tests.support.waiting import eventually

committing = pytest.mark.django_db(transaction=True)


def states(*rows):
    return [Job.objects.get(id=row.id).state for row in rows]


def groups():
    return sorted(Group.objects.values_list("name", flat=True))


@pytest.fixture
def doomed():
    """Its first hook breaks a foreign key, which a database checks only at the commit."""

    @job(name="test.doomed")
    def doomed(label: str) -> None:
        raise Fail("no")

    doomed.on_failure(lambda label: User.groups.through.objects.create(user_id=404, group_id=404))
    doomed.on_failure(lambda label: Group.objects.create(name=label))
    return doomed


@committing
def test_a_hook_that_cannot_be_committed_is_undone_however_its_job_ends(doomed):
    failing = doomed.enqueue("failing")
    drain()

    crashing = start(doomed.enqueue("crashing"), "gone")
    Job.objects.filter(id=crashing.id).update(lease_until=timezone.now() - timedelta(seconds=1), crashes=2)
    leases = ExpiredLeases()
    assert [rescue.sweep(leases), rescue.sweep(leases)] == [0, 1]

    parent = doomed.enqueue("parent")
    child = doomed.using(after=parent).enqueue("child")
    assert control.cancel(parent.id)
    releasing.release_ready()

    chosen = doomed.enqueue("chosen")
    assert operations.CANCEL.apply(JobSelection.of([chosen.id]), "ops").changed == 1

    assert states(failing, crashing, parent, child, chosen) == ["failed"] * 2 + ["cancelled"] * 3
    assert groups() == ["child", "chosen", "crashing", "failing", "parent"]


@pytest.mark.django_db
def test_a_hook_may_be_async_or_exit_and_stops_before_its_transaction_would_time_out(settings):
    settings.SEAWALL = {"jobs": {"lease": 10}}
    work, seen = job(name="test.work")(lambda: None), []

    async def awaited():
        seen.append(cancellation.remaining())

    work.on_failure(sys.exit)
    work.on_failure(awaited)
    assert control.cancel(work.enqueue().id)
    assert len(seen) == 1
    assert seen[0] <= 5


@committing
def test_an_atomic_job_that_cannot_get_sqlites_lock_is_put_back_at_no_cost(monkeypatch):
    row = job(name="test.work", atomic=True, retries=0)(lambda: None).enqueue()
    fetcher = Fetcher("worker")
    claimed = fetcher.start(row.id)

    with closing(sqlite3.connect(connection.settings_dict["NAME"], isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setitem(connection.settings_dict["OPTIONS"], "timeout", 0)
        connection.close()
        monkeypatch.setattr(
            "seawall.sql.reconnecting.time", Mock(monotonic=time.monotonic, sleep=lambda _: other.rollback())
        )
        assert isinstance(attempt_runner.run(claimed, fetcher).error, Snooze)
        monkeypatch.undo()
        connection.close()
    drain(ahead=1)
    assert list(row.attempts.values_list("outcome", flat=True)) == ["succeeded"]


@pytest.mark.django_db
def test_a_job_whose_task_group_is_cancelled_fails_its_attempt():
    async def step():
        raise Cancelled

    @job(name="test.fan_out", retries=0)
    async def fan_out() -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(step())

    row = fan_out.enqueue()
    drain()
    assert states(row) == ["failed"]


@pytest.mark.django_db
def test_a_job_does_not_start_if_its_queue_was_paused_while_it_waited_for_its_limit(monkeypatch):
    row = job(name="test.work", concurrency=1)(lambda: None).enqueue()
    monkeypatch.setattr(limits.Limit, "admits", lambda *_: control.pause("default"))
    assert start(row) is None


@committing
@pytest.mark.parametrize("leaves", ["paused", "cancelled"])
def test_a_reserved_permit_goes_to_the_next_job_at_once_when_its_holder_leaves_the_queue(leaves):
    work = job(name="test.work", concurrency=1)(lambda: None)
    first, second, third = work.enqueue(), work.using(queue="other").enqueue(), work.enqueue()
    started = [start(row) for row in (first, second, third)]
    assert outcomes.succeed(started[0])
    assert states(second, third) == ["queued", "blocked"]
    if leaves == "paused":
        control.pause("other")
        releasing.release_ready()
    else:
        control.cancel(second.id)
    assert states(second, third) == [leaves, "queued"]


def test_a_step_that_fails_does_not_keep_the_next_from_its_turn():
    done = []
    with pytest.raises(ZeroDivisionError):
        periodic.run_all(lambda: done.append(1), lambda: 1 / 0, lambda: done.append(2))
    assert done == [1, 2]


@committing
def test_a_heartbeat_that_failed_is_tried_again_without_the_usual_pause():
    tries = []

    def renew():
        tries.append(1)
        if len(tries) < 3:
            raise OperationalError

    heartbeat = periodic.PeriodicTask("renew", renew, every=600, retry_every=0.01)
    eventually(lambda: len(tries) == 3)
    assert heartbeat.stop(wait=10)
