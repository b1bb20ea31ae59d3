import pytest
from asgiref.sync import async_to_sync

from jobs import BacklogFull, BadArguments, JobError, job
from jobs.definition.registry import registry
from jobs.models import Job
from jobs.testing import drain
from tests.jobs.running import run

pytestmark = pytest.mark.django_db


@pytest.fixture
def calls():
    return []


@pytest.fixture
def add(calls):
    def add(first: int, second: int = 0) -> None:
        calls.append((first, second))

    return job(name="test.add")(add)


def test_a_call_in_bulk_is_a_tuple_a_dict_or_one_argument(add, calls):
    rows = add.enqueue_many(iter([(1, 2), {"first": 3, "second": 4}, 5]))
    assert (drain(), calls) == (3, [(1, 2), (3, 4), (5, 0)])
    assert [row.id for row in rows] == list(Job.objects.order_by("id").values_list("id", flat=True))
    assert add.enqueue_many([]) == []


@pytest.mark.parametrize(("bad", "message"), [("x", "`first` does not fit"), ([1, 2], "use a tuple")])
def test_one_bad_call_stores_none_and_is_named(add, bad, message):
    with pytest.raises(BadArguments, match=f"{message}.*index 1"):
        add.enqueue_many([1, bad])
    assert not Job.objects.exists()


def test_bulk_refuses_a_key_and_an_endless_source(add):
    with pytest.raises(JobError, match="one `key` gives one job"):
        add.using(key="k").enqueue_many([1])
    with pytest.raises(JobError, match="at most 100000"):
        add.enqueue_many(iter(int, 1))


def test_a_bulk_is_queued_at_once_with_one_message(add, woken, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True):
        rows = add.enqueue_many(range(300))
    assert ({row.state for row in rows}, woken) == ({"queued"}, [("default", 0)])


def test_async_code_can_enqueue(add, calls):
    async def view():
        await add.aenqueue(1)
        await add.using(priority="low").aenqueue(2)
        await add.aenqueue_many([3])

    async_to_sync(view)()
    drain()
    assert sorted(calls) == [(1, 0), (2, 0), (3, 0)]


def test_a_full_queue_refuses_more_but_answers_a_repeat_and_leaves_other_queues_alone(add, settings):
    settings.SEAWALL = {"jobs": {"max_backlog": 3}}
    first = add.using(key="k").enqueue(1)
    add.using(delay=60).enqueue(2)
    with pytest.raises(BacklogFull, match="no room for 2 more: 2 jobs wait in it, and jobs.max_backlog is 3"):
        add.enqueue_many([3, 4])
    add.enqueue(3)
    with pytest.raises(BacklogFull):
        add.using(key="other").enqueue(4)
    assert add.using(key="k").enqueue(1) == first
    add.using(queue="mail").enqueue(5)
    drain()
    add.enqueue(6)
    assert Job.objects.count() == 5


def test_jobs_and_keys_stored_under_a_former_name_carry_over(calls):
    def greet(name: str) -> None:
        calls.append(name)

    stored = job(name="test.old")(greet).using(key="k").enqueue("a")
    del registry["test.old"]
    renamed = job(name="test.new", aliases=["test.old"])(greet)
    assert renamed.using(key="k").enqueue("a") == stored
    with pytest.raises(JobError, match="test.old: both"):
        job(name="test.old")(lambda: None)
    assert run(stored).error is None
    assert calls == ["a"]


def test_an_unknown_option_lists_the_known_ones(add):
    with pytest.raises(JobError, match="`postpone` is not an option; they are key, delay"):
        add.using(postpone=5)
