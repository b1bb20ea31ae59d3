"""A job's record says what really happened, whatever its function returns or raises."""

import asyncio
import decimal
import os
from functools import wraps

import pytest
from celery import exceptions as celery_errors
from django.contrib.auth.models import Group
from django.db import IntegrityError, connection, transaction
from django.utils import timezone, translation

from jobs import job
from jobs.models import Job
from jobs.testing import drain

pytestmark = pytest.mark.django_db(transaction=True)


def ended(function, **options):
    row = job(name="test.work", retries=0, **options)(function).enqueue()
    drain()
    return Job.objects.get(id=row.id)


def plain_decorator(function):
    @wraps(function)
    def wrapper():
        return function()

    return wrapper


@pytest.mark.parametrize("atomic", [False, True])
def test_a_coroutine_behind_a_plain_decorator_is_awaited(atomic):
    async def work():
        await Group.objects.acreate(name="ran")
        return asyncio.sleep(0, result=7)

    row = ended(plain_decorator(work), atomic=atomic)
    assert (row.state, row.result, Group.objects.count()) == ("succeeded", 7, 1)


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize("function", [generator, async_generator])
def test_a_generator_that_nothing_would_run_fails_its_job(function):
    row = ended(lambda: function())
    assert row.state == "failed"
    assert "whose body nothing would run" in row.error


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


class Falsy(Exception):
    def __bool__(self):
        return False


class Odd(BaseException):
    pass


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize(
    "error",
    [
        SystemExit(0),
        KeyboardInterrupt(),
        GeneratorExit(),
        asyncio.CancelledError(),
        Odd(),
        Falsy(),
        Unprintable(),
        celery_errors.Retry(),
        celery_errors.Ignore(),
        celery_errors.Reject(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_whatever_a_job_raises_is_a_failure_that_names_it(error, atomic):
    def work():
        Group.objects.create(name="written")
        raise error

    row = ended(work, atomic=atomic)
    assert (row.state, row.attempts.get().outcome) == ("failed", "failed")
    assert type(error).__name__ in row.error
    assert Group.objects.exists() is not atomic


def swallow_a_database_error():
    Group.objects.create(name="twice")
    with pytest.raises(IntegrityError):
        Group.objects.create(name="twice")


def ask_for_a_rollback():
    Group.objects.create(name="undone")
    transaction.set_rollback(True)


def leave_a_block_open():
    transaction.atomic().__enter__()
    Group.objects.create(name="open")


def turn_autocommit_off():
    transaction.set_autocommit(False)
    Group.objects.create(name="open")


@pytest.mark.parametrize(
    ("work", "atomic"),
    [
        (swallow_a_database_error, True),
        (ask_for_a_rollback, True),
        (leave_a_block_open, True),
        (leave_a_block_open, False),
        (turn_autocommit_off, False),
    ],
)
def test_a_job_whose_writes_are_not_committed_has_not_succeeded(work, atomic):
    row = ended(work, atomic=atomic)
    assert row.state == "failed"
    assert "transaction" in row.error
    assert not Group.objects.exists()
    assert connection.get_autocommit()


def test_what_a_job_changes_in_its_process_does_not_reach_the_next(tmp_path):
    def surroundings():
        umask = os.umask(0o022)
        os.umask(umask)
        zone, language = timezone.get_current_timezone_name(), translation.get_language()
        return [zone, language, decimal.getcontext().prec, os.getcwd(), os.environ.get("LEFT"), umask]

    @job(name="test.untidy")
    def untidy():
        timezone.activate("Asia/Tokyo")
        translation.activate("ja")
        decimal.getcontext().prec = 3
        os.chdir(tmp_path)
        os.environ["LEFT"] = "behind"
        os.umask(0o777)

    before, first = surroundings(), untidy.enqueue()
    assert ended(surroundings).result == before
    assert Job.objects.get(id=first.id).state == "succeeded"
