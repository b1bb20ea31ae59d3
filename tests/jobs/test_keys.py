"""Jobs by key: debounce, order, fairness and expiry."""

from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone

from jobs import Fail, JobError, KeyConflict, Retry, control, job
from jobs.execution import attempt_runner
from jobs.execution.fetcher import Fetcher
from jobs.maintenance import pruning
from jobs.models import Job, Line
from jobs.storage import fairness
from jobs.testing import Clock, drain, run_twice
from tests.jobs import key_machine

pytestmark = pytest.mark.django_db


@pytest.fixture
def ran():
    return []


@pytest.fixture
def declare(ran):
    def declare(name="test.work", then=lambda key, n: None, **options):
        def work(key: str, n: int = 0) -> None:
            ran.append(f"{key}{n}")
            then(key, n)

        work.__qualname__ = name
        return job(name=name, **options)(work)

    return declare


def state(row):
    return Job.objects.get(id=row.id).state


def raising(error, *when):
    def then(key, n):
        if f"{key}{n}" in when:
            raise error

    return then


@pytest.mark.django_db(transaction=True)
def test_the_guarantees_hold_through_random_steps_on_sqlite():
    key_machine.check(range(5))


def test_the_guarantees_hold_through_random_steps_on_postgresql(site, postgres_url):
    site.python("from tests.jobs import key_machine; key_machine.check(range(5, 10))")


def test_each_enqueue_restarts_a_debounce_and_replaces_the_arguments_up_to_its_maximum(declare, ran):
    work, clock = declare(debounce=30, max_debounce=100, debounce_key="{key}"), Clock()
    first = work.enqueue("a", 0)
    for n in range(1, 5):
        clock.advance(20)
        assert drain() == 0
        again = work.enqueue("a", n)
    assert (first.is_new, again.is_new, again.id, again.debounce_key) == (True, False, first.id, "a")
    clock.advance(21)
    assert (drain(), ran) == (1, ["a4"])
    assert work.enqueue("a", 5).is_new


def test_the_default_debounce_key_is_the_name_and_the_arguments_however_they_are_written(declare):
    work, other = declare(debounce=0), declare("test.other", debounce=0)
    same = [work.enqueue("a"), work.enqueue("a", 0), work.enqueue(n=0, key="a")]
    long = ["x" * 500 + end for end in "12"]
    different = [work.enqueue("a", 1), other.enqueue("a"), *work.enqueue_many(long)]
    assert len({row.id for row in same}) == 1
    assert all(row.is_new for row in different)
    assert drain() == 5


def test_a_debounce_that_is_rolled_back_changes_nothing(declare, ran):
    work = declare(debounce=0, debounce_key="{key}")
    work.enqueue("a", 1)
    with transaction.atomic():
        work.enqueue("a", 2)
        transaction.set_rollback(True)
    assert (drain(), ran) == (1, ["a1"])


def test_enqueues_during_a_run_make_one_successor_which_replaces_a_retry(declare, ran):
    hooks, made = [], []

    def then(key, n):
        if n == 0:
            made.extend(work.enqueue("a", later) for later in (1, 2))
            raise Retry(after=3600)

    work = declare(then=then, debounce=0, debounce_key="{key}")
    work.on_failure(lambda key, n: hooks.append(n))
    first = work.enqueue("a", 0)
    declare("test.after").using(after=first).enqueue("after")
    drain()
    assert (ran, hooks, [row.is_new for row in made]) == (["a0", "a2", "after0"], [], [True, False])
    assert "newer job" in Job.objects.get(id=first.id, state="cancelled").cancelled_by


def test_a_failed_debounced_job_holds_nothing_back_and_is_not_retried_after_a_newer_one(declare, ran):
    work = declare(then=raising(Fail(), "a0"), debounce=0, debounce_key="{key}")
    failed = work.enqueue("a", 0)
    drain()
    work.enqueue("a", 1)
    assert not control.retry(failed.id)
    assert (drain(), ran, state(failed)) == (1, ["a0", "a1"], "failed")


def test_a_retrying_or_failed_job_holds_back_its_order_key_across_names_and_no_other(declare, ran):
    first = declare(then=raising(OSError(), "a0"), order_key="account:{key}", retries=1)
    second = declare("test.other", order_key="account:{key}", priority="urgent")
    stuck, held, _ = first.enqueue("a", 0), second.enqueue("a", 1), first.enqueue("b", 0)
    drain()
    assert (ran, state(stuck), state(held)) == (["a0", "b0"], "scheduled", "waiting")
    drain("1m")
    assert (ran[2:], state(stuck), state(held)) == (["a0"], "failed", "waiting")
    control.cancel(stuck.id)
    drain()
    assert ran[3:] == ["a1"]


def test_a_delayed_or_dependent_job_joins_its_line_only_when_it_is_due(declare, ran):
    work, clock = declare(order_key="{key}"), Clock()
    late = work.using(delay="3d").enqueue("a", 0)
    work.using(after=late).enqueue("a", 1)
    work.enqueue("a", 2)
    assert (drain(), ran) == (1, ["a2"])
    clock.advance("3d")
    assert (drain(), ran) == (2, ["a2", "a0", "a1"])


def test_a_cancelled_job_that_is_retried_joins_its_line_at_the_end(declare, ran):
    rows = declare(order_key="{key}").enqueue_many([("a", n) for n in range(3)])
    assert control.cancel(rows[0].id)
    assert control.retry(rows[0].id)
    assert (drain(), ran) == (3, ["a1", "a2", "a0"])


def test_a_lines_row_is_pruned_once_it_has_no_job_left(declare):
    work = declare(then=raising(Fail(), "a0"), order_key="{key}")
    work.enqueue_many(["a", "b"])
    drain()
    pruning.prune()
    assert [line.name for line in Line.objects.all()] == ["order a"]


def work_off():
    fetcher = Fetcher("test", "default")
    for row in iter(fetcher.next, None):
        attempt_runner.run(row, fetcher)


@pytest.mark.parametrize("run", [drain, work_off])
def test_fair_keys_take_turns_within_a_priority_and_default_to_the_name(declare, ran, run):
    fairness._rotations.reset()
    work = declare(fair_key="tenant:{key}")
    work.enqueue_many([("a", n) for n in range(4)] + [("b", 0), ("b", 1)])
    declare("zz.mail").enqueue("mail")
    work.using(priority="high").enqueue_many([("c", 0), ("c", 1)])
    run()
    assert ran == ["c0", "c1", "a0", "b0", "mail0", "a1", "b1", "a2", "a3"]


def test_a_new_process_goes_on_with_the_key_after_the_last_that_was_served(declare, ran, own_redis):
    declare(fair_key="{key}").enqueue_many([(key, n) for key in "abc" for n in range(2)])
    for _ in range(6):
        fairness._rotations.reset()
        attempt_runner.run((fetcher := Fetcher("test", "default")).next(), fetcher)
        fairness.rotation("default").share()
    assert ran == ["a0", "b0", "c0", "a1", "b1", "c1"]


@pytest.mark.parametrize("run", [drain, work_off])
def test_a_job_that_has_not_started_in_time_is_cancelled_and_says_why(declare, ran, run):
    work, clock, hooks = declare(expires="1h", order_key="line"), Clock(), []
    work.on_failure(lambda key, n: hooks.append(key))
    expired = work.enqueue("old")
    work.using(expires=timezone.now() + timedelta(hours=3)).enqueue("dated")
    clock.advance("2h")
    run()
    assert (ran, hooks) == (["dated0"], ["old"])
    assert "not started in time" in Job.objects.get(id=expired.id, state="cancelled").cancelled_by


def test_an_expiry_counts_from_when_a_job_is_due_and_spares_one_that_has_started(declare, ran):
    work, clock = declare(then=raising(Retry(after="2h"), "a0"), expires="1h"), Clock()
    started = work.enqueue("a")
    work.using(delay="2h").enqueue("b")
    drain()
    clock.advance("150m")
    drain()
    assert (sorted(ran), state(started)) == (["a0", "a0", "b0"], "scheduled")


def test_each_item_may_have_a_key_and_says_whether_it_is_new(declare):
    work = declare()
    earlier = work.using(key="1").enqueue("a")
    rows = work.enqueue_many(["a", "b", "b"], keys=["1", "2", "2"])
    assert [(row.key, row.is_new) for row in (earlier, *rows[:2])] == [("1", True), ("1", False), ("2", True)]
    assert (rows[0].id, rows[2].id) == (earlier.id, rows[1].id)
    with pytest.raises(KeyConflict):
        work.enqueue_many(["c", "other"], keys=["3", "1"])
    for keys in (["1"], "12", ["1", ""]):
        with pytest.raises(JobError, match="`keys`"):
            work.enqueue_many(["a", "b"], keys=keys)
    assert Job.objects.count() == 2


def test_a_key_in_using_is_a_template_only_where_its_braces_name_arguments(declare):
    work = declare()
    rows = [work.using(order_key=key).enqueue("a") for key in ("t:{key}", "t:{other}", "{", '{"key": 1}')]
    assert [row.order_key for row in rows] == ["t:a", "t:{other}", "{", '{"key": 1}']


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"debounce": 5, "order_key": "a"}, "cannot go with `order_key`"),
        ({"debounce": 5, "max_debounce": 1}, "at least as long"),
        ({"max_debounce": 5}, "without `debounce`"),
        ({"debounce_key": "{key}"}, "without `debounce`"),
        ({"fair_key": "{tenant}"}, "`fair_key` takes only the name of an argument"),
        ({"order_key": "{key.id}"}, "`order_key` takes only the name of an argument"),
        ({"expires": 0}, "`expires` must be at least"),
        ({"debounce": "soon"}, "`debounce`"),
    ],
)
def test_options_that_cannot_work_are_refused_when_the_job_is_declared(declare, options, message):
    with pytest.raises(JobError, match=f"test.work: .*{message}"):
        declare(**options)


@pytest.mark.parametrize("option", [{"key": "k"}, {"delay": 5}, {"order_key": "k"}])
def test_a_debounced_job_refuses_options_that_would_drop_or_reorder_an_enqueue(declare, option):
    with pytest.raises(JobError, match="`debounce` cannot go with"):
        declare(debounce=5).using(**option)


def test_a_debounced_job_can_be_run_twice_in_a_test(declare, ran):
    assert (run_twice(declare(debounce=30), "a").state, ran) == ("succeeded", ["a0", "a0"])


@pytest.mark.parametrize("ended", ["failed", "cancelled"])
def test_a_debounced_job_that_is_retried_does_not_run_after_a_later_enqueue(declare, ran, ended):
    work = declare(then=raising(Fail(), "a0"), debounce=0, debounce_key="{key}")
    old = work.enqueue("a", 0)
    drain() if ended == "failed" else control.cancel(old.id)
    assert control.retry(old.id)
    work.enqueue("a", 1)
    drain()
    assert ran == (["a0", "a0", "a1"] if ended == "failed" else ["a1"])
