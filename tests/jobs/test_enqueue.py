from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID, uuid4

import pytest
from celery.schedules import crontab
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from jobs import BadArguments, JobError, KeyConflict, Retry, Snooze, current_job, job
from jobs.definition.arguments import Arguments
from jobs.models import Job
from jobs.testing import drain
from seawall.ids import new_id

pytestmark = pytest.mark.django_db


@dataclass
class Line:
    price: Decimal
    day: date


@pytest.fixture
def receipt():
    @job(name="test.receipt")
    def receipt(order_id: int, note: Any = None) -> int:
        """Send it."""
        return order_id

    return receipt


def test_a_job_is_still_a_function(receipt):
    assert (receipt(7), receipt.__name__, receipt.__doc__) == (7, "receipt", "Send it.")
    assert not Job.objects.exists()


def test_there_is_no_current_job_outside_a_job():
    with pytest.raises(JobError, match="drain"):
        current_job()


@pytest.mark.django_db(transaction=True)
def test_the_message_is_sent_after_the_commit_and_a_rollback_leaves_nothing(receipt, woken):
    with transaction.atomic():
        receipt.enqueue(1)
        transaction.set_rollback(True)
    with transaction.atomic():
        stored = receipt.enqueue(2)
        assert woken == []
    assert (woken, Job.objects.get().id) == ([("default", 0)], stored.id)


@pytest.mark.django_db(transaction=True)
def test_a_delayed_job_has_no_message_and_waits_for_its_time(receipt, woken):
    soon = receipt.using(delay="1m").enqueue(1)
    receipt.using(run_at=timezone.now() + timedelta(hours=1)).enqueue(2)
    assert (soon.state, woken) == ("scheduled", [])
    assert (soon.run_at - soon.created_at).total_seconds() == pytest.approx(60, abs=0.01)
    assert [drain(), drain(ahead="2m"), drain(ahead="2h")] == [0, 1, 1]


def test_arguments_come_back_as_their_types():
    calls = []

    @job(name="test.typed")
    def typed(id: UUID, /, lines: list[Line], *more: bytes, at: datetime, self: int = 3, **rest: set[int]):
        calls.append((id, lines, more, at, self, rest))

    id, lines, at = uuid4(), [Line(Decimal("1.10"), date(2030, 1, 2))], datetime(2030, 1, 1, tzinfo=UTC)
    typed.enqueue(id, lines, b"\xff\x00", at=at, self=4, tags={1, 2})
    drain()
    assert calls == [(id, lines, (b"\xff\x00",), at, 4, {"tags": {1, 2}})]


@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_any_json_value_is_stored_unchanged(value):
    arguments = Arguments("test.any", lambda value: None)
    stored = arguments.encode((value,), {})
    assert stored.isascii()
    assert stored.isprintable()
    assert arguments.decode(stored).args == (value,)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "missing a required argument: 'order_id'"),
        ((1,), {"nope": 2}, "unexpected keyword argument 'nope'"),
        (("hunter2",), {}, "`order_id` does not fit its annotation"),
        ((User(id=1),), {}, "pass an id"),
        ((1, [User(id=1)]), {}, "pass its id"),
        ((1, uuid4()), {}, "annotate its exact type"),
        ((1, float("nan")), {}, "`note`"),
        ((1, SecretStr("hunter2")), {}, "`note`"),
        ((1, "\ud800"), {}, "`note`"),
        ((1, "x" * 300_000), {}, "jobs.max_arguments_size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_refused_by_name_and_never_shown(receipt, args, kwargs, message):
    with pytest.raises(BadArguments, match=message) as refusal:
        receipt.enqueue(*args, **kwargs)
    assert "hunter2" not in str(refusal.value)
    assert not Job.objects.exists()


def test_a_key_gives_one_job_even_after_it_has_run(receipt):
    first = receipt.using(key="receipt-7").enqueue(7)
    drain()
    again = receipt.using(key="receipt-7").enqueue(order_id=7, note=None)
    assert (again.id, again.state, Job.objects.count()) == (first.id, "succeeded", 1)


def test_a_key_with_other_arguments_is_refused_and_the_transaction_goes_on(receipt):
    receipt.using(key="receipt-7").enqueue(7)
    with pytest.raises(KeyConflict):
        receipt.using(key="receipt-7").enqueue(8)
    assert Job.objects.count() == 1


def test_keys_belong_to_one_job_name(receipt):
    other = job(name="test.other")(lambda: None)
    assert other.using(key="k").enqueue().id != receipt.using(key="k").enqueue(1).id


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": ""}, "`key`"),
        ({"key": "a\0"}, "`key`"),
        ({"key": 7}, "`key`"),
        ({"delay": "-1s"}, "`delay`"),
        ({"countdown": 5}, r"using\(delay="),
        ({"delay": 1, "run_at": timezone.now()}, "not both"),
        ({"run_at": datetime.fromisoformat("2030-01-01")}, "time zone"),
        ({"run_at": datetime.max.replace(tzinfo=UTC)}, "ten years"),
        ({"retries": -1}, "`retries`"),
    ],
)
def test_bad_options_are_refused(receipt, options, message):
    with pytest.raises(JobError, match=message):
        receipt.using(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "two words"}, "`name`"),
        ({"name": "test.receipt"}, "both .* have this name"),
        ({"timeout": 0}, "`timeout`"),
        ({"retry_on": OSError()}, "exception class"),
        ({"bind": True, "max_retries": 3}, r"test.new: .*current_job\(\).*`retries=`"),
        ({"autoretry_for": (OSError,)}, "`retry_on=`"),
        ({"cron": crontab(minute=5)}, 'cron="30 7'),
        ({"every": 5}, "give `needed` a default"),
        ({"cron": "* * * * *", "every": 5}, "not both"),
        ({"cron": "0 0 2 * * *"}, "five fields"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "@daily", "timezone": "Paris"}, "Europe/Paris"),
        ({"timezone": "UTC"}, "is for `cron`"),
    ],
)
def test_a_bad_declaration_is_refused(receipt, options, message):
    with pytest.raises(JobError, match=message):
        job(**{"name": "test.new"} | options)(lambda needed: None)


def test_ids_are_version_7_and_sort_by_age():
    ids = [new_id() for _ in range(100)]
    assert {id.version for id in ids} == {7}
    assert len(set(ids)) == 100
    assert [id.int >> 64 for id in ids] == sorted(id.int >> 64 for id in ids)


def test_a_task_of_celerys_that_has_no_name_is_told_our_form_too():
    with pytest.raises(JobError, match="current_job"):
        job(bind=True)
    with pytest.raises(JobError, match=r"@job\(name="):
        job(lambda: None)


@pytest.mark.parametrize("delay", [-0.5, timedelta(days=-3)])
def test_a_delay_that_has_run_out_means_now(receipt, delay):
    assert receipt.using(delay=delay).enqueue(1).state == "queued"
    assert (Retry(delay).after, Snooze(delay).duration) == (0, 0)
