import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from jobs import control, job
from jobs.celery.publishing import Publisher
from jobs.execution.fetcher import Fetcher
from jobs.maintenance import expiry, pruning, queueing, releasing, rescue
from jobs.maintenance.turns import Turns
from jobs.models import Attempt, Job
from jobs.sql.leases import ExpiredLeases
from jobs.storage import claims, limits, wakeups
from jobs.tasks import prune_finished_jobs
from jobs.testing import drain
from seawall.models import Presence
from seawall.processes import presence
from tests.jobs.running import start

pytestmark = pytest.mark.django_db


def ago(**length):
    return timezone.now() - timedelta(**length)


@pytest.fixture
def work():
    return job(name="test.work", retries=0)(lambda: None)


def test_only_due_jobs_are_queued(work, woken):
    due, _ = (work.using(delay=60).enqueue() for _ in range(2))
    Job.objects.filter(id=due.id).update(run_at=ago(seconds=1))
    assert [queueing.queue_due_jobs(), queueing.queue_due_jobs()] == [1, 0]
    assert (Job.objects.get(state="queued").id, woken) == (due.id, [("default", 0)])


def test_one_message_on_its_way_serves_for_all_the_jobs_of_its_queue_and_priority(
    work, woken, redis, monkeypatch, django_capture_on_commit_callbacks
):
    monkeypatch.setattr(wakeups, "RESEND_AFTER", 60_000)
    with django_capture_on_commit_callbacks(execute=True):
        for options in [{}, {}, {"priority": "urgent"}, {"queue": "mail"}, {"delay": 60, "queue": "later"}]:
            work.using(**options).enqueue()
        work.enqueue_many([()] * 300)
    assert woken == [("default", 0), ("default", 2), ("mail", 0)]


def test_only_the_latest_message_of_a_backlog_gets_a_successor_however_long_it_waits(redis, monkeypatch):
    sent = []
    monkeypatch.setattr(Publisher, "wake", lambda self, *message: sent.append(message) or True)
    monkeypatch.setattr(wakeups, "RESEND_AFTER", 0)
    wakeups.send("default", 0)
    wakeups.send("default", 0)  # As for a message that may be lost.
    earlier, latest = sent

    wakeups.received(*earlier)
    wakeups.send_again("default", 0)
    assert len(sent) == 2

    wakeups.received(*latest)
    wakeups.send_again("default", 2)
    assert [message[:2] for message in sent[2:]] == [("default", 0)]


def test_a_worker_with_room_wakes_itself_only_for_a_job_that_it_could_start(work, woken):
    work.using(queue="unknown").enqueue()
    Job.objects.update(name="newer.work")
    work.using(queue="later", delay=60).enqueue()
    work.using(priority="high").enqueue()

    Turns().wake(["default", "unknown", "later", "empty"], has_room=True)

    assert woken == [("default", 1)]


@pytest.mark.parametrize("loss", ["wiped", "purged", "not sent"])
def test_a_busy_worker_replaces_a_lost_message_and_no_other(work, redis, monkeypatch, loss):
    broker, is_up = [], loss != "not sent"
    monkeypatch.setattr(Publisher, "wake", lambda self, *it: is_up and (broker.append(it[:2]) or True))
    monkeypatch.setattr(Publisher, "depth", lambda self, queue: len(broker) + (loss != "purged"))
    monkeypatch.setattr(wakeups, "RESEND_AFTER", 0)
    wakeups.send_for([work.using(priority="urgent").enqueue()])
    broker.clear()
    is_up = True
    if loss == "wiped":
        redis.flushall()
    for _ in range(3):
        Turns().wake(["default"], has_room=False)
    assert broker == [("default", 2)]


def test_a_queue_that_is_passed_over_goes_first_once_and_one_that_has_turns_never(work, redis, monkeypatch):
    sent, turns = [], Turns()
    monkeypatch.setattr(wakeups, "send", lambda *message: sent.append(message))
    monkeypatch.setattr(wakeups, "send_unless_pending", lambda *_: None)
    monkeypatch.setattr(Publisher, "depth", lambda self, queue: 1)
    work.enqueue()
    work.using(queue="mail", priority="low").enqueue()
    for queue in ["celery", "mail"] * 5 + ["celery"] * 5:
        turns.note_message(queue)
        turns.wake(["celery", "default", "mail"], has_room=False)
    assert sent == [("mail", 2)]


def test_an_expired_lease_is_rescued_at_its_second_sighting_and_spends_no_retry(work):
    row = start(work.enqueue(), "gone")
    Job.objects.update(lease_until=ago(seconds=1))
    leases = ExpiredLeases()
    assert [rescue.sweep(leases), rescue.sweep(leases)] == [0, 1]
    drain(ahead=1)
    assert [(attempt.worker, attempt.outcome) for attempt in row.attempts.all()] == [
        ("gone", "crashed"),
        ("test", "succeeded"),
    ]


def test_a_heartbeat_between_two_sightings_saves_the_claim(work):
    row = start(work.enqueue())
    Job.objects.update(lease_until=ago(seconds=1))
    leases = ExpiredLeases()
    rescue.sweep(leases)
    claims.renew({row.id: row.claim})
    assert (rescue.sweep(leases), Job.objects.get().state) == (0, "running")


def test_the_sweeper_calls_the_failure_hook_when_it_gives_up(work):
    seen = []
    work.on_failure(lambda: seen.append(Job.objects.get().state))
    start(work.enqueue(), "gone")
    Job.objects.update(lease_until=ago(seconds=1), crashes=2)
    leases = ExpiredLeases()
    assert [rescue.sweep(leases), rescue.sweep(leases), seen] == [0, 1, ["failed"]]


def test_pruning_deletes_old_finished_jobs_in_batches_and_keeps_failed_ones(work, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    cancelled, failed, recent, *_ = (work.enqueue().id for _ in range(8))
    drain()
    Job.objects.exclude(id=recent).update(finished_at=ago(days=8))
    Job.objects.filter(id=cancelled).update(state="cancelled")
    Job.objects.filter(id=failed).update(state="failed")
    pruner = prune_finished_jobs.enqueue().id
    drain()
    assert set(Job.objects.values_list("id", flat=True)) == {failed, recent, pruner}
    assert Attempt.objects.count() == 3


def test_a_key_is_free_again_once_its_job_is_pruned(work):
    first = work.using(key="k").enqueue().id
    drain()
    Job.objects.update(finished_at=ago(days=8))
    assert work.using(key="k").enqueue().id == first
    pruning.prune()
    again = work.using(key="k").enqueue()
    assert (again.id != first, again.state) == (True, "queued")


def test_no_claim_or_maintenance_query_reads_the_whole_table_or_sorts_a_backlog(work):
    work.using(key="k").enqueue()
    work.using(concurrency=1).enqueue_many([()] * 3)
    control.pause("held")
    with CaptureQueriesContext(connection) as queries:
        fetcher = Fetcher("worker", "default")
        row, *_ = iter(fetcher.next, None)
        work.using(order_key="k").enqueue_many([()] * 2)
        work.using(debounce=0).enqueue_many([()])
        work.using(debounce=0).enqueue_many([()])
        list(iter(fetcher.next, None))
        expiry.cancel_expired()
        queueing.waiting_priorities(["default"])
        queueing.queue_due_jobs()
        releasing.release_ready()
        limits.promote("test.work")
        rescue.sweep(ExpiredLeases())
        claims.renew({row.id: row.claim})
        pruning.prune()
        work.using(key="k").enqueue()
    statements = [query["sql"].strip() for query in queries]
    statements = [it for it in statements if it.startswith(("SELECT", "UPDATE")) and "seawall_jobs_job" in it]
    assert len(statements) >= 20
    for statement in statements:
        plan = str(connection.cursor().execute(f"EXPLAIN QUERY PLAN {statement}").fetchall())
        plan = plan.replace(
            "SCAN seawall_jobs_job USING INDEX seawall_job_holding", ""
        )  # It is all work to do.
        assert not re.search("SCAN seawall_jobs_job|TEMP B-TREE", plan), (statement, plan)
        # That index holds every job of a state. It will do for the running ones, which are few.
        assert "seawall_job_list_state (state=?)" not in plan or "'running'" in statement, (statement, plan)


def test_a_process_is_present_from_its_announcement_until_it_withdraws_or_falls_silent():
    presence.announce("worker")
    presence.announce("worker")
    assert (len(presence.present("worker")), presence.present("beat")) == (1, [])
    Presence.objects.update(last_seen=ago(seconds=31))
    assert presence.present("worker") == []
    presence.announce("beat")
    presence.withdraw("beat")
    assert not Presence.objects.exists()
