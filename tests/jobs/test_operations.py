from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from jobs import overview
from jobs.maintenance import pruning
from jobs.models import Job, PausedQueue
from jobs.operating import operations
from jobs.operating.selection import JobSelection
from jobs.testing import Clock, drain
from seawall.interfaces.history import actions, selection
from seawall.interfaces.history.selection import BadFilter
from seawall.interfaces.json_input import json_object
from seawall.models import AuditRecord
from tests.jobs.operating import declare_charge, ended, states

pytestmark = pytest.mark.django_db


def found(**filters):
    return JobSelection.matching(filters).newest(10)


def audit():
    return list(AuditRecord.objects.order_by("id").values_list("action", "target"))


def test_each_filter_finds_its_jobs_however_it_is_typed():
    (failed,) = ended(declare_charge(), "gone-1")
    mail = declare_charge("test.mail", queue="mail").using(key="Mail-1", priority="urgent").enqueue()
    for filters in [{"state": " FAILED\n"}, {"name": "Test.Charge "}, {"error": "NO ACCOUNT"}]:
        assert found(**filters) == [failed]
    for filters in [{"queue": "MAIL"}, {"priority": "Urgent"}, {"idempotency_key": "Mail-1"}]:
        assert found(**filters) == [mail]
    assert found(state="failed", queue="mail") == []
    for text, row in [(failed.id.hex.upper(), failed), ("Mail-1", mail), ("CHAR", failed), ("gone-", failed)]:
        assert found(search=text) == [row]


def test_jobs_stored_under_a_former_name_are_found_by_the_new_one():
    row = declare_charge(aliases=["test.bill"]).enqueue()
    Job.objects.update(name="test.bill")
    assert found(name="test.charge") == [row]


def test_a_time_is_a_moment_or_how_long_ago():
    row = declare_charge().enqueue()
    tomorrow = f"{timezone.now() + timedelta(days=1):%Y-%m-%d}"
    for past in ["1h", "5 Minutes ago", "2020-01-01", "2020-01-01t10:00z", "0001-01-01T00:00+14:00"]:
        assert (found(since=past), found(until=past)) == ([row], [])
    assert (found(since=tomorrow), found(until=tomorrow)) == ([], [row])


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"state": "done"}, "Choose one of waiting"),
        ({"name": " "}, "is empty"),
        ({"since": "2026"}, "such as 2h"),
        ({"until": "03/04/2026"}, "such as 2h"),
        ({"error": "a\0b"}, "printable"),
        ({"idempotency_key": "\ud800"}, "printable"),
    ],
)
def test_a_filter_that_cannot_be_read_is_refused_and_not_dropped(filters, message):
    with pytest.raises(BadFilter, match=message):
        JobSelection.matching(filters)


def test_filters_without_a_state_retry_only_failed_jobs_and_cancel_only_unended_ones():
    charge = declare_charge()
    failed, done = ended(charge, "gone", "fine")
    later, cancelled = charge.using(delay="1h").enqueue_many(["a", "b"])
    operations.CANCEL.apply(JobSelection.of([cancelled.id]), "ann")
    by_name = JobSelection.matching({"name": "test.charge"})
    operations.RETRY.apply(by_name, "ann")
    assert states(failed, done, later, cancelled) == ["queued", "succeeded", "scheduled", "cancelled"]
    drain()
    operations.CANCEL.apply(by_name, "ann")
    assert states(failed, done, later) == ["failed", "succeeded", "cancelled"]
    assert audit() == [
        ("jobs.cancel", str(cancelled)),
        ("jobs.retry", "1 job (name=test.charge)"),
        ("jobs.cancel", "1 job (name=test.charge)"),
    ]


def test_a_bounded_action_goes_on_where_it_stopped_even_if_the_jobs_fail_again(monkeypatch):
    monkeypatch.setattr(actions, "MAX_AT_ONCE", 3)
    monkeypatch.setattr(selection, "_BATCH", 2)
    ended(declare_charge(), *["gone"] * 5)
    failed = JobSelection.matching({"state": "failed"})
    first = operations.RETRY.apply(failed, "ann")
    drain()
    second = operations.RETRY.apply(failed, "ann", after=first.next)
    drain()
    assert (first.changed, second.changed, second.next) == (3, 2, None)
    assert set(Job.objects.values_list("attempt", flat=True)) == {2}


def test_an_interrupted_action_keeps_and_records_what_it_did():
    rows = declare_charge().enqueue_many(["a", "b", "c"])

    def interrupt(changed):
        if changed == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        operations.CANCEL.apply(JobSelection.matching({"state": "queued"}), "ann", progress=interrupt)
    assert states(*rows) == ["cancelled", "cancelled", "queued"]
    assert audit() == [("jobs.cancel", "2 jobs (state=queued)")]


def test_jobs_that_arrive_during_an_action_are_left_alone(monkeypatch):
    monkeypatch.setattr(selection, "_BATCH", 1)
    charge = declare_charge()
    charge.enqueue()
    queued = JobSelection.matching({"state": "queued"})
    assert operations.CANCEL.apply(queued, "ann", progress=lambda _: charge.enqueue()).changed == 1


def test_pruning_in_a_request_stops_in_time_and_says_so(monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 2)
    monkeypatch.setattr(operations, "MAX_WORK_DURATION", -1)
    ended(declare_charge(), "a", "b", "c", "gone")
    Clock().advance("1h")
    assert operations.prune(60, "ann") == operations.Pruned(deleted=2, more=True)
    assert operations.prune(60, "ann", bounded=False) == operations.Pruned(deleted=1)
    assert audit() == [("jobs.prune", "2 jobs"), ("jobs.prune", "1 job")]


def test_a_long_queue_is_counted_only_so_far_and_hides_no_other():
    charge = declare_charge()
    for queue, count in {"a": 2, "b": 9, "c": 3, "d": 1}.items():
        charge.using(queue=queue).enqueue_many([()] * count)
    assert {each.name: (each.depth["queued"], each.capped) for each in overview.queues(most=3)} == {
        "a": (2, []),
        "b": (3, ["queued"]),
        "c": (3, []),
        "d": (1, []),
        "default": (0, []),
    }
    charge.using(delay="1h").enqueue_many([()] * 4)
    assert all("scheduled" in each.capped for each in overview.queues(most=3))


def test_a_queues_age_is_that_of_its_oldest_due_job_also_while_no_worker_queues_them():
    charge, clock = declare_charge(), Clock()
    ended(charge, "gone")
    charge.using(queue="now", priority="low").enqueue()
    charge.using(queue="overdue", delay="10m").enqueue()
    charge.using(queue="later", delay="2h").enqueue()
    clock.advance("1h")
    charge.using(queue="now", priority="urgent").enqueue()
    queues = {each.name: each for each in overview.queues()}
    assert {name: each.oldest_due_age for name, each in queues.items()} == {
        "default": None,
        "later": None,
        "now": pytest.approx(3600, abs=60),
        "overdue": pytest.approx(3000, abs=60),
    }
    assert queues["default"].failed == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_as_editors_save_it(encoding):
    assert json_object('{"city":\r\n"Besançon"}\r\n'.encode(encoding)) == {"city": "Besançon"}


@given(st.binary() | st.text('{}[]":,\\ud8a1e9NI'))
def test_any_input_is_a_json_object_or_has_a_reason(text):
    try:
        outcome = json_object(text)
    except ValueError as error:
        outcome = str(error)
    assert isinstance(outcome, dict) or "JSON" in outcome


@pytest.mark.parametrize("most", [1, overview.MAX_COUNTED])
def test_every_queue_is_listed_however_many_there_are(most):
    charge, names = declare_charge(), [f"q{number:03}" for number in range(120)]
    for name in names:
        charge.using(queue=name).enqueue_many([(), ()])
    PausedQueue.objects.bulk_create(PausedQueue(name=f"paused-{name}") for name in names)
    queues = overview.queues(most=most)
    assert [each.name for each in queues if each.depth["queued"]] == names
    assert sum(each.paused for each in queues) == 120


def test_a_thousand_overdue_jobs_hide_no_other_queues_age():
    charge, clock = declare_charge(), Clock()
    charge.using(queue="long", delay="10m").enqueue_many([()] * 1001)
    charge.using(queue="short", delay="20m").enqueue()
    charge.using(delay="2h").enqueue_many([()] * 2)
    clock.advance("1h")
    ages = {each.name: each.oldest_due_age for each in overview.queues(most=1)}
    assert ages["short"] == pytest.approx(2400, abs=60)
