"""Races over jobs' keys on PostgreSQL, staged step by step in the console. No worker serves their queue."""

import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from unittest import mock

from django.db import connection, transaction

from jobs import control, job
from jobs.execution import outcomes
from jobs.execution.fetcher import Fetcher
from jobs.maintenance import pruning, releasing
from jobs.models import Job
from jobs.storage import fairness
from tests.support.waiting import eventually

QUEUE = "staged"


@job(name="staged.work", queue=QUEUE, retries=1, retry_delay=600)
def work(n: int = 0) -> None: ...


debounced = work.using(debounce=0, debounce_key="key")
ordered = work.using(order_key="key")


def stage(name):
    Job.objects.all().delete()
    fairness._rotations.reset()
    fairness.rotation(QUEUE).last[:] = [""] * 4
    try:
        return globals()[name]()
    except Exception:
        return traceback.format_exc()


def on_another_connection(action):
    with closing(connection):
        return action()


@contextmanager
def open_transaction(action):
    """A caller has done `action`, and commits when the block ends."""
    done, ended = threading.Event(), threading.Event()

    def hold():
        with transaction.atomic():
            action()
            done.set()
            assert ended.wait(5), "A worker has waited for this transaction."

    with ThreadPoolExecutor(1) as thread:
        held = thread.submit(on_another_connection, hold)
        try:
            assert done.wait(20)
            yield
        finally:
            ended.set()
        held.result()


def start(row):
    return Fetcher("staged").start(row.id)


def states(*rows):
    return [Job.objects.get(id=row.id).state for row in rows]


def make_due(*rows):
    Job.objects.filter(id__in=[row.id for row in rows]).update(state="queued")


def is_waiting():
    blocked = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    return connection.cursor().execute(blocked).fetchone()


def a_claim_that_began_before_two_jobs_got_their_places():
    """Its snapshot has neither place, but the row that it locks has its own."""
    work.enqueue()
    fetcher = Fetcher("staged", QUEUE)
    previous = fetcher.next()
    first, second = (work.using(order_key="key", delay=600).enqueue(n) for n in range(2))
    make_due(first, second)

    with ThreadPoolExecutor(1) as thread:
        with open_transaction(lambda: work.using(after=previous).enqueue()):
            succeeded = thread.submit(on_another_connection, lambda: fetcher.succeed(previous))
            eventually(is_waiting, every=0.005)
            assert start(first)
        assert succeeded.result()
    return states(first, second) != ["running", "running"]


def a_caller_locks_a_job_between_its_fetch_and_its_start():
    for each in (debounced, work.using(debounce=0, debounce_key="limited", concurrency=1)):
        row = each.enqueue(1)
        with open_transaction(lambda each=each: each.enqueue(2)):
            assert start(row) is None
        assert "2" in start(row).arguments
    return True


def the_only_queued_job_is_locked_by_an_enqueue():
    """The worker joins those who wait for the lock, because the next enqueue may already be among them."""
    debounced.enqueue(1)
    with ThreadPoolExecutor(1) as thread, mock.patch("jobs.execution.fetcher.MAX_WAIT_FOR_ENQUEUE", 20):
        with open_transaction(lambda: debounced.enqueue(2)):
            fetched = thread.submit(on_another_connection, Fetcher("staged", QUEUE).next)
            eventually(lambda: fetched.done() or is_waiting(), every=0.005)
        return "2" in fetched.result().arguments


def a_job_with_a_dependent_fails_while_a_caller_locks_its_successor():
    running = start(debounced.enqueue(1))
    dependent = work.using(after=running).enqueue()
    successor = debounced.enqueue(2)
    with open_transaction(lambda: debounced.enqueue(3)), transaction.atomic():
        outcomes.record(running, outcomes.decide(running, OSError()), OSError())
    assert outcomes.succeed(start(successor))
    releasing.release_ready()
    return states(running)[0] == "cancelled" and states(dependent)[0] in ("scheduled", "queued")


def a_delayed_job_comes_due_while_a_caller_locks_the_first_of_its_line():
    """Left in its queue, it would be fetched again and again, ahead of every job with its fair key."""
    running = start(ordered.enqueue())
    make_due(late := work.using(order_key="key", delay=600).enqueue())
    with open_transaction(lambda: work.using(after=running).enqueue()):
        assert start(late) is None
        return states(late) != ["queued"]


def delayed_jobs_come_due_while_a_caller_locks_their_line():
    """They leave the queue together, so a worker waits only once, and the second does not overtake."""
    make_due(*(late := work.using(order_key="key", delay=600).enqueue_many(range(3))))
    with open_transaction(ordered.enqueue):
        assert start(late[0]) is None
        return "queued" not in states(*late)


def a_job_is_pruned_before_it_could_queue_the_next():
    first, second = ordered.enqueue_many(range(2))
    assert start(second) is None
    with open_transaction(lambda: work.using(after=second).enqueue()):
        control.cancel(first.id)
        pruning.prune(keep=0)
    releasing.release_ready()
    return states(second) == ["queued"]


def a_flood_runs_beside_jobs_that_need_a_check_before_they_start():
    """A success looks for the next job. One that it cannot claim at once must not lose its turn."""
    work.using(fair_key="flood").enqueue_many(range(10))
    work.using(fair_key="limited", concurrency=5).enqueue_many(range(100, 103))
    fetcher, limited = Fetcher("staged", QUEUE), []
    for _ in range(6):
        limited.append(bool((running := fetcher.next()).limit_key))
        fetcher.succeed(running)
    return limited == [False, True] * 3 or limited
