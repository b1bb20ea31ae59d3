"""A failure hook is called until it succeeds, and an operator knows what it has done."""

import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.urls import reverse

from jobs import Fail, control, job
from jobs.definition.registry import registry
from jobs.maintenance import failure_hooks, pruning
from jobs.models import HookCall, Job
from jobs.testing import Clock, drain
from tests.jobs.operating import states

pytestmark = pytest.mark.django_db


@pytest.fixture
def outages():
    """What the hook raises, in turn."""
    return []


@pytest.fixture
def ship(outages):
    @job(name="test.ship")
    def ship(order: str) -> None:
        raise Fail("out of stock")

    job(name="test.refund")(lambda order: None)

    @ship.on_failure
    def refund(order: str) -> None:
        control.enqueue("test.refund", {"order": order})
        if outages:
            raise outages.pop(0)

    return ship


def refunds():
    return Job.objects.filter(name="test.refund").count()


def page_of(row):
    return reverse("admin:seawall_jobs_job_change", args=[row.id])


def test_a_hook_that_raises_is_called_again_until_it_succeeds_and_no_other_is(ship, outages, admin_client):
    ship.on_failure(lambda order: Group.objects.create(name=f"mail {Group.objects.count()}"))
    outages += [ConnectionError("no ledger"), SystemExit()]
    row, clock = ship.enqueue("a"), Clock()
    drain()
    page = admin_client.get(page_of(row))
    assert "The failure hook refund has raised 1 time" in page.text
    assert "ConnectionError: no ledger" in page.text
    assert page.context["is_open"]
    [owed, _] = admin_client.get(f"/api/v1/jobs/{row.id}/").json()["failure_hooks"]
    assert (owed["name"], owed["failures"], owed["succeeded_at"]) == ("refund", 1, None)

    counts = [(failure_hooks.retry_due(), refunds())]
    for _ in range(3):
        clock.advance("1m")
        counts.append((failure_hooks.retry_due(), refunds()))
    assert counts == [(0, 0), (1, 0), (1, 1), (0, 1)]
    assert (states(row), Group.objects.count()) == (["failed"], 1)
    assert "It had raised 2 times." in admin_client.get(page_of(row)).text


def test_two_workers_that_find_the_same_call_make_it_once(ship, outages):
    outages += [OSError(), OSError()]
    control.cancel(ship.enqueue("a").id)
    for _ in range(2):
        Clock().advance("1m")
        [seen] = failure_hooks.due()
        assert [failure_hooks.retry(seen), failure_hooks.retry(seen)] == [True, False]
    assert refunds() == 1


def test_a_cancelled_job_is_not_pruned_while_its_hook_is_owed(ship, outages):
    outages.append(OSError())
    control.cancel(ship.enqueue("a").id)
    Clock().advance("30d")
    assert pruning.prune() == 0
    drain()
    assert (refunds(), pruning.prune()) == (1, 1)


def test_the_hook_of_a_job_that_a_process_without_it_ends_is_called_by_one_that_has_it(ship):
    row = ship.enqueue("a")
    del registry["test.ship"]
    assert control.cancel(row.id)
    assert (failure_hooks.retry_due(), refunds()) == (0, 0)
    registry["test.ship"] = ship
    assert (failure_hooks.retry_due(), refunds()) == (1, 1)


def test_a_hook_that_is_owed_and_no_longer_declared_says_so(ship, outages):
    outages.append(OSError())
    control.cancel(ship.enqueue("a").id)
    ship.failure_hooks.clear()
    drain(ahead="1d")
    assert "has no failure hook named refund" in HookCall.objects.exclude(retry_at=None).get().error


def test_retrying_a_job_calls_off_the_hook_that_it_owes(ship, outages):
    outages.append(OSError())
    row = ship.enqueue("a")
    drain()
    Clock().advance("1m")
    [seen] = failure_hooks.due()
    assert control.retry(row.id)
    assert (failure_hooks.retry(seen), failure_hooks.retry_due(), refunds()) == (False, 0, 0)


def test_a_retry_after_the_hook_needs_consent_in_the_admin_the_api_and_the_command(ship, admin_client):
    rows = first, second, third, fourth = ship.enqueue_many(["a", "b", "c", "d"])
    drain()

    def post(path, **body):
        return admin_client.post(f"/api/v1/jobs/{path}retry/", body, "application/json")

    question = admin_client.post(page_of(first), {"action": "retry"}).text
    assert "The failure hook of this job has run." in question
    assert "despite_hooks" in post(f"{second.id}/").json()["detail"]
    assert list(post("", filter={"state": "failed"}).json()["refused"].values()) == [4]
    with pytest.raises(CommandError, match=r"4 jobs not retried.*--despite-hooks"):
        call_command("jobs", "retry", "--state=failed")
    assert states(*rows) == ["failed"] * 4

    admin_client.post(page_of(first), {"action": "retry", "confirmed": "yes"})
    post(f"{second.id}/", despite_hooks=True)
    post("", ids=[third.id], despite_hooks=True)
    call_command("jobs", "retry", str(fourth.id), "--despite-hooks")
    assert states(*rows) == ["queued"] * 4


def test_drain_can_raise_for_a_hook(ship, outages):
    outages.append(ConnectionError("no ledger"))
    control.cancel(ship.enqueue("a").id)
    with pytest.raises(AssertionError, match=r"(?s)hook refund of test.ship.*no ledger"):
        drain(raise_errors=True)
