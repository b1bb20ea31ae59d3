"""Limits, pauses and continuations, one step at a time. test_workers.py has them under real races."""

from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import transaction
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs import JobError, control, job
from jobs.errors import Fail, Snooze
from jobs.execution import outcomes, policy
from jobs.execution.fetcher import Fetcher
from jobs.maintenance import pruning, queueing, releasing
from jobs.models import Dependency, Job, Limiter
from jobs.storage import limits
from tests.jobs.running import start

pytestmark = [pytest.mark.django_db, pytest.mark.slow]


@pytest.fixture
def work():
    def work(tenant: str = "") -> None: ...

    return job(name="test.work", retries=0)(work)


@pytest.fixture
def clock(monkeypatch):
    """Call it to move the time that limits go by."""
    ahead = [timedelta()]
    monkeypatch.setattr("seawall.sql.clock.now", lambda: timezone.now() + ahead[0])
    return lambda seconds: ahead.insert(0, ahead[0] + timedelta(seconds=seconds))


def states(*rows):
    found = dict(Job.objects.values_list("id", "state"))
    return [found[row.id] for row in rows]


def end(running, error=None):
    assert outcomes.record(running, outcomes.decide(running, error) if error else policy.SUCCESS, error)


def run_maintenance():
    Limiter.objects.exclude(look_at=None).update(look_at=timezone.now() - timedelta(seconds=1))
    releasing.release_ready()
    Job.objects.filter(state="scheduled", run_at__lte=timezone.now()).update(state="queued")


def test_jobs_over_a_concurrency_limit_wait_and_the_next_is_woken_when_one_ends(
    work, woken, django_capture_on_commit_callbacks
):
    rows = work.using(concurrency=2).enqueue_many([()] * 4)
    running = [start(row) for row in rows]
    assert states(*rows) == ["running", "running", "blocked", "blocked"]
    with django_capture_on_commit_callbacks(execute=True):
        end(running[0], Fail("any outcome frees the permit"))
    assert (states(*rows[2:]), woken) == (["queued", "blocked"], [("default", 0)])
    assert start(rows[2]).attempt == 1


def test_a_limited_backlog_is_set_aside_in_batches_and_passed_over_meanwhile(work, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BLOCKED", 10)
    first, *backlog = work.using(concurrency=1).enqueue_many([()] * 31)
    unlimited = work.enqueue()
    running = start(first)

    assert Fetcher("worker", "default").next().id == unlimited.id
    assert states(*backlog) == ["blocked"] * 10 + ["queued"] * 20

    end(running)
    run_maintenance()
    work.enqueue()
    assert Fetcher("worker", "default").next().id == backlog[0].id  # Ahead of all that came after it.


def test_pausing_a_queue_takes_its_blocked_jobs_off_their_limit(work):
    first, *others = work.using(concurrency=1).enqueue_many([()] * 3)
    start(first), start(others[0])
    control.pause("default")

    run_maintenance()

    assert states(*others) == ["paused"] * 2


def test_a_newcomer_does_not_take_the_place_of_a_job_that_waited_but_an_urgent_one_goes_first(work):
    limited = work.using(concurrency=1)
    first, second = limited.enqueue(), limited.enqueue()
    running, _ = start(first), start(second)
    end(running)
    run_maintenance()
    newcomer, urgent = limited.enqueue(), work.using(concurrency=1, priority="Urgent").enqueue()
    assert (start(newcomer), start(urgent)) == (None, None)
    end(start(second))
    run_maintenance()
    assert states(newcomer, urgent) == ["blocked", "queued"]


def test_a_place_kept_for_a_job_that_never_starts_is_given_to_another(work):
    first, stranded, third = work.using(concurrency=1).enqueue_many([()] * 3)
    running, *_ = map(start, [first, stranded, third])
    end(running)
    run_maintenance()
    run_maintenance()
    assert states(stranded, third) == ["queued", "blocked"]
    Job.objects.update(queued_at=timezone.now() - timedelta(seconds=31))
    run_maintenance()
    assert start(stranded) is None  # Its permit is reserved for the third.
    assert states(stranded, third) == ["blocked", "queued"]
    assert start(third)


def test_each_key_has_its_own_limit_and_jobs_that_share_a_key_share_it():
    def export(tenant: str, page: int = 1) -> None: ...

    one = job(name="test.one", concurrency=1, limit_key="tenant:{tenant}")(export)
    other = job(name="test.other", concurrency=1, limit_key="tenant:{tenant}")(export)
    rows = [one.enqueue("a"), one.enqueue("b"), other.enqueue("a", 2), one.enqueue("\0" + "x" * 500)]
    assert [bool(start(row)) for row in rows] == [True, True, False, True]
    assert rows[0].limit_key == "tenant:a"
    assert one.using(limit_key="{as typed}").enqueue("a").limit_key == "{as typed}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurrency": 0}, "whole number from 1"),
        ({"rate": "fast"}, "is not a rate"),
        ({"limit_key": "a"}, "changes nothing without one"),
        ({"concurrency": 1, "limit_key": "{nobody}"}, r"only the name of an argument \(tenant\)"),
        ({"concurrency": 1, "limit_key": "{tenant.__class__}"}, "only the name of an argument"),
        ({"concurrency": 1, "limit_key": "{tenant"}, "only the name of an argument"),
        ({"priority": "soon"}, '"low", "normal", "high" or "urgent"'),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused_where_it_is_declared(options, message):
    with pytest.raises(JobError, match=message):
        job(name="test.bad", **options)(lambda tenant: None)


def test_a_rate_counts_starts_and_lets_the_next_job_go_when_the_period_has_passed(work, clock):
    rows = work.using(rate="2/m").enqueue_many([()] * 3)
    for row in rows[:2]:
        end(start(row))
    assert start(rows[2]) is None
    assert 59 < (Limiter.objects.get().look_at - timezone.now()).total_seconds() < 61
    clock(58)
    run_maintenance()
    assert states(rows[2]) == ["blocked"]
    clock(3)
    run_maintenance()
    assert start(rows[2])


@pytest.mark.parametrize("refund", [False, True])
def test_a_snooze_counts_against_the_rate_unless_it_asks_for_a_refund(
    work, refund, django_capture_on_commit_callbacks
):
    first, second = work.using(rate="1/h").enqueue_many([()] * 2)

    with django_capture_on_commit_callbacks(execute=True):
        end(start(first), Snooze(60, refund=refund))

    assert bool(start(second)) == refund


def test_an_idle_limit_is_pruned_and_one_that_still_counts_is_kept(work, clock):
    for key, rate in [("brief", "1/s"), ("long", "1/h")]:
        end(start(work.using(rate=rate, limit_key=key).enqueue()))
    clock(120)
    pruning.prune()
    assert [row.key for row in Limiter.objects.all()] == ["long"]


@settings(max_examples=25)
@given(
    st.integers(1, 3),
    st.lists(
        st.tuples(
            st.sampled_from(["enqueue", "start", "end", "cancel", "pause", "resume", "run_maintenance"]),
            st.integers(0, 9),
        ),
        max_size=25,
    ),
)
def test_whatever_happens_the_limit_holds_and_every_job_ends(limit, steps):
    work = job(name="test.limited", concurrency=limit)(lambda: None)
    with transaction.atomic():
        rows, running = work.enqueue_many([()] * 4), []

        def step(action, pick):
            row = rows[pick % len(rows)]
            if action == "enqueue":
                rows.append(work.using(after_ended=row if pick % 2 else None).enqueue())
            elif action == "start" and (started := start(row)):
                running.append(started)
            elif action == "end" and running:
                end(running.pop(pick % len(running)))
            elif action == "cancel":
                control.cancel(row.id)
            elif action in ("pause", "resume"):
                getattr(control, action)("default")
            elif action == "run_maintenance":
                run_maintenance()
            assert len(running) <= limit

        for action, pick in [*steps, ("resume", 0)]:
            step(action, pick)
        for _ in range(2 * len(rows)):
            while running:
                step("end", 0)
            run_maintenance()
            for pick, state in enumerate(states(*rows)):
                if state == "queued":
                    step("start", pick)
            if set(states(*rows)) <= {"succeeded", "cancelled"}:
                break
        assert set(states(*rows)) <= {"succeeded", "cancelled"}
        transaction.set_rollback(True)


def test_a_paused_queue_starts_nothing_and_resumes_with_its_most_urgent_job(work, woken):
    assert [control.pause("default"), control.pause("default")] == [True, False]
    rows = [work.enqueue(), work.using(priority="high").enqueue(), work.using(queue="mail").enqueue()]
    assert [bool(start(row)) for row in rows] == [False, False, True]
    assert Fetcher("worker", "default").next() is None
    assert (releasing.release_ready(), states(*rows[:2]), woken) == (2, ["paused", "paused"], [])
    assert [control.resume("default"), control.resume("default")] == [True, False]
    assert (releasing.release_ready(), woken) == (2, [("default", 1)])
    assert Fetcher("worker", "default").next().id == rows[1].id


def test_a_continuation_runs_once_its_parent_has_succeeded_even_if_that_was_earlier(work):
    parent = work.enqueue()
    child = work.using(after=parent).enqueue()
    running = start(parent)
    run_maintenance()
    assert states(child) == ["waiting"]
    end(running)
    late = work.using(after=str(parent.id).upper()).enqueue()
    run_maintenance()
    assert states(child, late) == ["queued", "queued"]
    assert not Job.objects.filter(awaited=True).exists()


def test_a_continuation_waits_through_its_parents_failure_for_a_retry(work):
    parent = work.enqueue()
    child = work.using(after=parent).enqueue()
    end(start(parent), Fail("not now"))
    run_maintenance()
    assert states(child) == ["waiting"]
    control.retry(parent.id)
    end(start(parent))
    run_maintenance()
    assert states(child) == ["queued"]


def test_cancelling_a_parent_cancels_its_line_and_retrying_them_keeps_their_order(work):
    hooked = []
    work.on_failure(hooked.append)
    chain = [work.enqueue("a")]
    for name in "bc":
        chain.append(work.using(after=chain[-1]).enqueue(name))
    control.cancel(chain[0].id)
    run_maintenance()
    assert (states(*chain), hooked) == (["cancelled"] * 3, ["a", "b", "c"])
    assert all(control.retry(row.id) for row in chain)
    run_maintenance()
    assert states(*chain) == ["queued", "waiting", "waiting"]
    end(start(chain[0]))
    run_maintenance()
    assert states(*chain) == ["succeeded", "queued", "waiting"]


def test_a_batch_goes_on_when_all_its_jobs_have_ended_in_any_way(work, monkeypatch):
    monkeypatch.setattr(releasing, "BATCH", 2)
    batch = work.enqueue_many([()] * 4)
    then = work.using(after_ended=batch).enqueue_many([()] * 3)
    end(start(batch[0]))
    end(start(batch[1]), Fail("no"))
    control.cancel(batch[2].id)
    run_maintenance()
    assert states(*then) == ["waiting"] * 3
    end(start(batch[3]))
    run_maintenance()
    assert (states(*then), Dependency.objects.count()) == (["queued"] * 3, 0)


def test_a_delayed_continuation_keeps_its_delay(work, woken):
    parent = work.enqueue()
    child = work.using(after=parent, delay="1h").enqueue()
    end(start(parent))
    releasing.release_ready()
    assert (queueing.queue_due_jobs(), states(child)) == (0, ["scheduled"])


def test_a_parent_is_not_pruned_before_its_dependents_have_heard(work):
    parent = work.enqueue()
    child = work.using(after=parent).enqueue()
    end(start(parent))
    assert pruning.prune(keep=-1) == 0
    run_maintenance()
    assert (pruning.prune(keep=-1), states(child)) == (1, ["queued"])


def test_waiting_for_what_is_no_job_stores_nothing(work):
    with pytest.raises(JobError, match="There is no job"):
        work.using(after=uuid4()).enqueue()
    with pytest.raises(JobError, match="takes what `enqueue` returned"):
        work.using(after=work)
    assert not Job.objects.exists()


def test_a_promotion_that_meets_a_hand_over_keeps_to_the_limit(work, monkeypatch):
    rows = work.using(concurrency=2).enqueue_many([()] * 4)
    running = [start(row) for row in rows]
    count = limits.Limit._free_permits

    def count_after_a_hand_over(*arguments, **options):
        end(running[0])  # Another process may do this at any moment, because it takes no lock.
        return count(*arguments, **options)

    monkeypatch.setattr(limits.Limit, "_free_permits", count_after_a_hand_over)
    assert limits.promote(rows[0].limit_key) == 0
    assert states(*rows) == ["succeeded", "running", "queued", "blocked"]
