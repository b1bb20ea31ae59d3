from datetime import date, timedelta
from unittest.mock import ANY

import pytest
from django.contrib.auth.models import Group
from django.utils import timezone

from jobs import Retry, Snooze, control, current_job, job
from jobs.models import Job
from jobs.testing import Clock, assert_enqueued, assert_not_enqueued, drain, eager, enqueued, run_twice

pytestmark = pytest.mark.django_db


def test_a_call_is_matched_by_the_arguments_that_are_given():
    @job(name="test.remind")
    def remind(user: int, day: date, loud: bool = False) -> None: ...

    first = remind.enqueue(1, date(2030, 1, 1))
    remind.using(delay="1h").enqueue(2, day=date(2030, 1, 1))
    assert assert_enqueued(remind, user=1, loud=False) == assert_enqueued(remind, 1, ANY) == first
    assert len(enqueued(remind, day=date(2030, 1, 1))) == 2
    assert_not_enqueued(remind, 3)
    with pytest.raises(AssertionError, match=r"one test.remind\(3\), and found 0. Enqueued:\n.*user=1"):
        assert_enqueued(remind, 3)
    with pytest.raises(AssertionError, match="found 2"):
        assert_enqueued(remind)
    with pytest.raises(AssertionError, match=r"Expected no test.remind\(user=2\)"):
        assert_not_enqueued(remind, user=2)
    with pytest.raises(TypeError, match="usr"):
        assert_not_enqueued(remind, usr=2)
    drain()
    assert_not_enqueued(remind, 1)


def test_drain_keeps_to_priorities_continuations_and_pauses():
    ran = []
    step = job(name="test.step", concurrency=1)(lambda label: ran.append(label))
    first = step.enqueue("first")
    step.using(after=first, priority="urgent").enqueue("follower")
    step.using(priority="high").enqueue("high")
    step.using(queue="held").enqueue("held")
    control.pause("held")
    assert (drain(), ran) == (3, ["high", "first", "follower"])
    control.resume("held")
    assert (drain(), ran[3:]) == (1, ["held"])


@pytest.mark.parametrize(("atomic", "rows"), [(False, 2), (True, 1)])
def test_running_twice_repeats_what_a_crash_would_repeat(atomic, rows):
    seen = []

    @job(name="test.add", atomic=atomic, rate="1/h")
    def add(name: str) -> None:
        seen.append((current_job().id, current_job().attempt))
        Group.objects.create(name=f"{name}-{len(seen)}")

    row = run_twice(add, "a")
    assert (row.state, seen, Group.objects.count()) == ("succeeded", [(row.id, 1), (row.id, 2)], rows)


def test_running_twice_resumes_from_the_checkpoint_as_a_crash_would():
    @job(name="test.import")
    def import_pages(pages: int) -> None:
        for page in range(current_job().checkpoint or 0, pages):
            Group.objects.create(name=f"page-{page}")
            current_job().save_checkpoint(page + 1)

    assert run_twice(import_pages, 3).state == "succeeded"
    assert Group.objects.count() == 3


def test_running_twice_fails_a_job_that_cannot_be_repeated():
    stock = ["last one"]
    with pytest.raises(AssertionError, match="IndexError.* in its second run"):
        run_twice(job(name="test.take")(lambda: stock.pop()))


def test_the_clock_brings_delays_and_retries_due():
    clock = Clock()
    job(name="test.flaky", retry_delay="1m", retries=1)(lambda: 1 / 0).using(delay="1h").enqueue()
    attempts = []
    for step in ["59m", "1m", "30s", "30s", "30d"]:
        clock.advance(step)
        attempts.append(drain())
    assert attempts == [0, 1, 0, 1, 0]
    assert Job.objects.get().state == "failed"


def test_the_clock_opens_a_rate_limit():
    clock = Clock()
    job(name="test.paced", rate="2/h", concurrency=1)(lambda: None).enqueue_many([()] * 5)
    attempts = [drain()]
    for step in ["30m", "30m", "1h"]:
        clock.advance(step)
        attempts.append(drain())
    assert attempts == [2, 0, 2, 1]


def test_the_clock_fires_a_schedule_once_for_each_of_its_times():
    soon = timezone.now() + timedelta(hours=2)
    daily = job(name="test.daily", cron=f"{soon.minute} {soon.hour} * * *", misfire="skip")(lambda: None)
    often = job(name="test.often", every="10h")(lambda: None)
    clock, counts = Clock(), []
    for step in ["1h", "5h", "5h", "5h", "11h"]:
        clock.advance(step)
        counts.append((len(enqueued(daily)), len(enqueued(often))))
    assert counts == [(0, 0), (1, 0), (1, 1), (1, 1), (2, 2)]
    assert drain() == 4


def test_drain_can_raise_what_a_job_raised_once_that_is_recorded():
    errors = [Snooze(0), Retry(0), KeyError("sku"), Retry(0)]

    @job(name="test.moody", retries=2, retry_delay=0)
    def moody() -> None:
        raise errors.pop(0)

    moody.enqueue()
    assert drain(raise_errors=True) == 1
    with pytest.raises(KeyError, match="sku"):
        drain(raise_errors=True)
    assert Job.objects.values_list("state", "failures").get() == ("scheduled", 2)
    with pytest.raises(Retry):  # It was the last attempt.
        drain(raise_errors=True)
    with eager(raise_errors=True), pytest.raises(ZeroDivisionError):
        job(name="test.divide")(lambda: 1 / 0).enqueue()
