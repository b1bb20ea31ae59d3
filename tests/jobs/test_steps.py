import asyncio
import random
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.contrib.auth.models import Group
from django.db import transaction

from jobs import Fail, JobError, control, job, steps
from jobs.definition.registry import registry
from jobs.maintenance import pruning
from jobs.models import Event, Job, Step
from jobs.steps import replay
from jobs.testing import Clock, crashing, drain

pytestmark = pytest.mark.django_db


@dataclass
class Charge:
    amount: Decimal
    at: datetime


class Declined(Exception):
    def __init__(self, code, card):
        super().__init__(code)
        self.code, self.card = code, card


CHARGE = Charge(Decimal("9.90"), datetime(2026, 3, 28, 9, tzinfo=ZoneInfo("Europe/Paris")))


def declared(function, **options):
    """A later function replaces an earlier one, as a deploy would."""
    registry.pop("test.flow", None)
    return job(name="test.flow", **options)(function)


def now(row):
    return Job.objects.get(id=row.id)


class Shop:
    def __init__(self):
        self.log, self.keys, self.label_fails = [], [], False

        @job(name="test.release")
        def release(group: int) -> None:
            self.log.append("release")
            Group.objects.filter(id=group).delete()

        @job(name="test.refund", retries=0)
        def refund(charge: Charge) -> None:
            self.log.append(f"refund {charge.amount}")
            assert not self.refund_fails

        def checkout(order: int) -> str:
            steps.run("reserve", self.reserve, order, atomic=True, undo=release)
            charge = steps.run("charge", self.charge, undo=refund)
            paid = steps.wait_for(f"paid:{order}", timeout="3d")
            steps.sleep("cooling-off", "1h")
            steps.run("ship", self.ship, charge=charge)
            return paid

        self.refund_fails, self.checkout = False, declared(checkout, retries=1)

    def reserve(self, order: int) -> int:
        return Group.objects.create(name=f"{order} {Group.objects.count()}").id

    def charge(self) -> Charge:
        self.log.append("charge")
        self.keys.append(steps.idempotency_key())
        return CHARGE

    def ship(self, charge):
        assert (charge, charge.at.tzinfo) == (CHARGE, CHARGE.at.tzinfo)
        if self.label_fails:
            raise OSError("No label.")
        self.log.append("ship")
        self.keys.append(steps.idempotency_key())


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def clock():
    return Clock()


def test_a_checkout_waits_sleeps_and_runs_each_step_once(shop, clock):
    row = shop.checkout.enqueue(7)
    assert (drain(), drain(), shop.log, now(row).state) == (1, 0, ["charge"], "scheduled")
    assert (steps.emit("paid:7", "first"), steps.emit("paid:7", "second")) == (True, False)
    assert (drain(), shop.log) == (1, ["charge"])
    clock.advance("1h")
    drain(raise_errors=True)
    assert (shop.log, now(row).result, now(row).attempt, Group.objects.count()) == (
        ["charge", "ship"],
        "first",
        1,
        1,
    )


def test_an_event_reaches_jobs_that_wait_later_but_not_if_it_is_rolled_back(shop):
    with transaction.atomic():
        steps.emit("paid:1")
        transaction.set_rollback(True)
    steps.emit("paid:2", {"by": "card"})
    rows = shop.checkout.enqueue_many([1, 2, 2])
    drain("2h")
    assert [now(row).result for row in rows] == [None, {"by": "card"}, {"by": "card"}]


def test_an_event_that_comes_while_the_job_is_being_suspended_still_wakes_it(
    django_capture_on_commit_callbacks,
):
    def flow():
        try:
            return steps.wait_for("late")
        finally:
            with django_capture_on_commit_callbacks(execute=True):
                steps.emit("late", 1)

    row = declared(flow).enqueue()
    drain()
    assert now(row).result == 1


def test_a_timeout_has_the_same_outcome_in_every_later_run(clock):
    outcomes = []

    def flow():
        try:
            outcomes.append(steps.wait_for("answer", timeout="3d"))
        except steps.WaitTimeout:
            outcomes.append("timed out")
        steps.sleep("pause", 60)

    declared(flow).enqueue()
    drain()
    clock.advance("3d")
    drain()
    steps.emit("answer", "too late")
    drain("2m")
    assert outcomes == ["timed out", "timed out"]


@pytest.mark.parametrize("ending", ["timeout", "failure", "cancel"])
def test_a_job_that_fails_or_is_cancelled_is_undone_newest_first_and_cannot_be_retried(shop, clock, ending):
    row = shop.checkout.enqueue(7)
    drain()
    if ending == "cancel":
        control.cancel(row.id)
        assert Job.objects.filter(name__in=["test.refund", "test.release"]).count() == 2
    elif ending == "failure":
        shop.label_fails = steps.emit("paid:7")
    drain("4d")
    assert (shop.log, Group.objects.count()) == (["charge", "refund 9.90", "release"], 0)
    assert not control.retry(row.id)
    control.cancel(row.id)
    assert drain() == 0


def test_an_undo_that_fails_stays_failed_and_does_not_strand_the_others(shop):
    shop.refund_fails = True
    shop.checkout.enqueue(7)
    drain("4d")
    assert shop.log[1:] == ["refund 9.90", "release"]
    assert Job.objects.get(name="test.refund").state == "failed"


def test_a_crash_at_every_step_repeats_no_atomic_write_and_keeps_each_idempotency_key(shop):
    row = shop.checkout.enqueue(7)
    steps.emit("paid:7")
    with crashing() as crashed:
        drain("2h", raise_errors=True)
    assert (crashed, now(row).state, Group.objects.count()) == (["reserve", "charge", "ship"], "succeeded", 1)
    assert shop.log == ["charge", "charge", "ship", "ship"]
    assert shop.keys[0] == shop.keys[1] != shop.keys[2] == shop.keys[3]
    assert row.attempts.filter(outcome="crashed").count() == 6


@pytest.mark.parametrize("seed", range(5))
def test_random_failures_in_a_loop_change_no_result_because_each_step_renews_the_retries(seed):
    chance, failed, keys = random.Random(seed), set(), {}

    def add(total: int, n: int) -> int:
        Group.objects.create(name=str(n))
        assert keys.setdefault(steps.idempotency_key(), n) == n
        if n not in failed and chance.random() < 0.6:
            failed.add(n)
            raise OSError
        return total + n

    def flow():
        total = 0
        for n in range(12):
            total = steps.run("add", add, total, n, atomic=True)
            if n % 5 == seed:
                steps.sleep("rest", 10)
        return total

    row = declared(flow, retries=1).enqueue()
    drain("1h")
    assert (now(row).result, Group.objects.count(), len(keys), len(failed) > 2) == (66, 12, 12, True)


@pytest.mark.parametrize("swallow", [Exception, BaseException])
def test_nothing_can_swallow_a_suspension(swallow):
    ran = []

    def flow():
        with suppress(swallow):
            steps.sleep("nap", "1h")
        with suppress(swallow):
            steps.run("after", ran.append, 1)

    row = declared(flow).enqueue()
    drain()
    assert (ran, now(row).state) == ([], "scheduled")


def test_an_error_that_the_job_caught_is_raised_again_in_later_runs_and_not_retried():
    calls, caught = [], []

    def charge():
        calls.append("charge")
        raise Declined("expired", object())

    def flow():
        try:
            steps.run("charge", charge)
        except Declined as error:
            caught.append((error.code, str(error)))
            steps.run("invoice", calls.append, "invoice")
        steps.sleep("pause", 5)

    row = declared(flow).enqueue()
    drain(10)
    assert (calls, caught, now(row).state) == (
        ["charge", "invoice"],
        [("expired", "expired")] * 2,
        "succeeded",
    )


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_renamed_step_stops_the_job_for_an_operator_with_nothing_run_or_undone(clock, is_recorded):
    log = []
    undo = job(name="test.undo")(lambda result: log.append("undo"))

    def charge():
        log.append("charge")
        if not is_recorded:
            raise TimeoutError  # The card may have been charged.

    def version(name):
        def flow():
            steps.run("reserve", int, undo=undo)
            with suppress(KeyError):
                steps.run(name, charge)
            steps.sleep("pause", 5)

        declared(flow).on_failure(lambda: log.append("hook"))
        return registry["test.flow"]

    row = version("charge").enqueue()
    drain()
    version("take payment")
    drain("1h")
    assert (log, now(row).state, now(row).needs_operator) == (["charge"], "failed", True)
    assert "'take payment'" in now(row).error
    assert "'charge'" in now(row).error
    assert control.retry(row.id)
    drain()
    assert control.cancel(row.id)
    drain()
    assert log == ["charge", "hook", "undo"]


def test_an_async_job_has_the_same_steps():
    log = []

    async def fetch(n: int) -> Decimal:
        await Group.objects.acreate(name=str(n))
        log.append(steps.idempotency_key())
        return Decimal(n)

    async def flow():
        both = await asyncio.gather(steps.arun("fetch", fetch, 1, atomic=True), steps.arun("fetch", fetch, 2))
        await steps.asleep("pause", 5)
        await steps.arun("tell", steps.aemit, "done", str(sum(both)))
        return await steps.await_for("done")

    row = declared(flow).enqueue()
    drain(10, raise_errors=True)
    assert (now(row).result, len(set(log)), len(log), Group.objects.count()) == ("3", 2, 2, 2)


def in_transaction():
    with transaction.atomic():
        steps.run("a", int)


async def forgets_await():
    steps.sleep("a", 1)


@pytest.mark.parametrize(
    ("flow", "options", "reason"),
    [
        (lambda: steps.run("a", int), {"atomic": True}, "An atomic job"),
        (lambda: steps.run("a", steps.sleep, "b", 1), {}, "inside the step 'a'"),
        (in_transaction, {}, "inside a transaction"),
        (forgets_await, {"retries": 0}, "await steps.asleep"),
        (lambda: steps.run("a", 5), {}, "needs a function"),
        (lambda: steps.run("", int), {}, "`name` must be text"),
        (lambda: steps.run("a", int, undo=print), {}, "declared with @job"),
        (lambda: steps.sleep("a", "soon"), {}, "`duration`"),
        (
            lambda: steps.run("a", lambda: Decimal(1)),
            {},
            "its result cannot be stored: it would not come back",
        ),
        (lambda: steps.run("a", lambda: "x" * 300_000), {}, "jobs.max_arguments_size"),
        (lambda: [steps.run("a", int) for _ in range(9)], {}, "may have 5 steps"),
        (steps.idempotency_key, {"retries": 0}, "works only inside"),
    ],
)
def test_what_cannot_work_fails_at_once_with_the_reason(monkeypatch, flow, options, reason):
    monkeypatch.setattr(replay, "MAX_STEPS", 5)
    row = declared(flow, **options).enqueue()
    assert (drain("1d"), now(row).state) == (1, "failed")
    assert reason in now(row).error


@pytest.mark.parametrize(
    ("name", "value"), [("", 1), ("x" * 256, 1), ("a", object()), ("a", "x" * 300_000)], ids=range(4)
)
def test_an_event_that_cannot_be_stored_is_refused(name, value):
    with pytest.raises(JobError):
        steps.emit(name, value)


def test_a_thousand_finished_steps_are_read_in_one_query(django_assert_max_num_queries):
    def flow():
        for n in range(1000):
            steps.run("count", abs, n)
        steps.wait_for("go")

    row = declared(flow).enqueue()
    drain()
    steps.emit("go")
    with django_assert_max_num_queries(60) as queries:
        drain()
    assert now(row).state == "succeeded"
    assert sum("ORDER BY position" in query["sql"] for query in queries) == 1


def test_steps_are_pruned_with_their_job_and_events_by_age_without_harm_to_a_sleeper(shop, clock):
    def flow():
        value = steps.wait_for("go")
        steps.sleep("long", "60d")
        return value

    row = declared(flow).enqueue()
    steps.emit("go", 5)
    drain()
    clock.advance("61d")
    pruning.prune()
    drain()
    assert (Event.objects.count(), now(row).result, Step.objects.count()) == (0, 5, 2)
    pruning.prune(keep=0)
    assert not Step.objects.exists()


def test_a_step_that_fails_the_job_has_its_writes_rolled_back():
    def write():
        Group.objects.create(name="half")
        raise Fail("No.")

    row = declared(lambda: steps.run("write", write, atomic=True)).enqueue()
    drain()
    assert (Group.objects.count(), row.steps.get().error) == (0, "Fail: No.")
