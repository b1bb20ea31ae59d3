import asyncio
import time
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seawall.cancellation.interrupts import interruptible
from seawall.cancellation.io_modes import ASYNC, SYNC
from seawall.cancellation.scopes import Scope
from seawall.errors import Cancelled
from seawall.limits.adaptive_semaphore import AdaptiveSemaphore
from seawall.limits.effort import Activity
from seawall.limits.patience import Patience
from seawall.limits.semaphore import Semaphore
from seawall.limits.surges import Subject
from tests.seawall.simulation import Request, View, seeds


def about(seconds, **options):
    return lambda chance: Request(seconds * chance.uniform(0.9, 1.1), **options)


# The view, how long its work takes, and its capacity.
OVERLOADED = {
    "a database of 2 cores": (lambda: View(cores=2), 0.5, 4),
    "a database of 8 cores": (lambda: View(cores=8), 0.8, 10),
    "a server that Seawall cannot see": (lambda: View(Activity.UNKNOWN, cores=2), 0.5, 4),
    "a wait": (View, 1, 25),
    "a slow wait": (View, 1.5, 25 / 1.5),
    "a partner": (lambda: View(Activity.CALL, workers=4, threads=1000), 0.2, 20),
}


@pytest.mark.parametrize("load", [1.5, 3, 10])
@pytest.mark.parametrize("name", OVERLOADED)
def test_an_overloaded_view_does_useful_work_and_loses_its_limit_afterwards(name, load):
    build, takes, capacity = OVERLOADED[name]
    for chance in seeds(2):
        view = build()
        view.offer(20, capacity / 4, about(takes), chance)
        during = view.offer(45 if view.workers else 25, load * capacity, about(takes), chance)
        assert during["served"] >= 0.8 * 10 * capacity
        assert during["refused"] > during["left"]
        assert view.offer(20, capacity / 4, about(takes), chance).keys() == {"served"}
        assert view.limit.permits is None


def test_a_process_that_starts_in_a_surge_finds_the_limit_too():
    for chance in seeds(3):
        assert View(cores=2).offer(25, 40, about(0.5), chance)["served"] >= 32


def test_a_few_cheap_or_patient_requests_do_not_hide_an_overload():
    def make(chance):
        return Request(0.5 * chance.uniform(0.9, 1.1), 30 if chance.random() < 0.05 else 2)

    for chance in seeds(3):
        view = View(cores=2)
        view.offer(20, 1, make, chance)
        assert view.offer(25, 12, make, chance)["served"] >= 30


def mixed(share, one, other):
    return lambda chance: (one if chance.random() < share else other)(chance)


def keystroke(chance):
    return Request(chance.lognormvariate(-1.6, 0.5), chance.uniform(0.05, 0.3))


def long_poll(chance):
    return Request(chance.expovariate(1 / 3))


# The view, its requests a second, and what makes one.
HARMLESS = {
    "type-ahead": (
        View,
        60,
        mixed(0.85, keystroke, lambda chance: Request(chance.lognormvariate(-1.6, 0.5))),
    ),
    "long polls that end with news": (lambda: View(Activity.UNKNOWN), 8, long_poll),
    "long polls that never do": (lambda: View(Activity.UNKNOWN), 6, about(30)),
    "long polls that sleep": (lambda: View(Activity.SLEEP), 6, mixed(0.05, about(0.01), about(30))),
    "a partner that hangs on most calls": (
        lambda: View(Activity.CALL),
        10,
        mixed(0.6, about(60), about(0.1)),
    ),
    "queries that hang on most calls": (View, 8, mixed(0.7, about(60), about(0.1))),
    "a client that leaves at once": (View, 100, mixed(0.95, about(1, patience=0.05), about(1, patience=30))),
    "a client that leaves slow requests": (
        View,
        12,
        mixed(0.7, about(9, patience=1), about(0.2, patience=30)),
    ),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_below_capacity_nothing_is_limited_however_much_is_abandoned(name):
    build, rate, make = HARMLESS[name]
    for chance in seeds(8):
        view = build()
        view.offer(60, rate, make, chance)
        assert view.limited_for == 0
        assert Counter(what for _, what, _ in view.outcomes)["left"] > len(view.outcomes) / 3


def test_patient_clients_are_all_served_while_another_overloads_the_view_and_leaves():
    make = mixed(0.9, about(0.5, patience=1), about(0.5, patience=30, kind="patient"))
    for chance in seeds(8):
        view = View(cores=2)
        view.offer(10, 1, about(0.5), chance)
        view.offer(60, 15, make, chance)
        assert {what for _, what, kind in view.outcomes if kind == "patient"} == {"served"}


def test_a_burst_of_patient_clients_is_served_though_a_few_leave():
    for chance in seeds(8):
        view = View()
        view.offer(
            0.2, 1000, mixed(0.05, about(0.5, patience=1), about(0.5, patience=30, kind="patient")), chance
        )
        view.offer(10, 1, about(0.5), chance)
        assert {what for _, what, kind in view.outcomes if kind == "patient"} == {"served"}


def test_clients_that_are_all_cut_off_at_once_teach_nothing_about_those_who_come_later():
    for chance in seeds(8):
        view = View(cores=4)
        for _ in range(4):
            cut_at = view.now + 4
            view.offer(4, 50, lambda chance, at=cut_at, view=view: Request(0.1, at - view.now), chance)
            view.offer(3, 1, about(0.1, patience=30), chance)
        assert view.limited_for == 0
        assert {what for _, what, _ in view.outcomes} == {"served", "left"}


def test_a_limit_that_does_not_help_is_lifted_and_stays_away():
    [chance], view = seeds(1), View(Activity.UNKNOWN)
    view.offer(10, 6, about(0.05), chance)
    view.offer(90, 6, about(30), chance)
    assert 0 < view.limited_for < 22


def test_a_view_that_has_become_slower_at_any_load_gets_its_threads_back():
    [chance], view = seeds(1), View()
    view.offer(10, 5, about(0.2), chance)
    assert view.offer(60, 5, mixed(0.7, about(3), about(3, patience=30)), chance)["refused"] == 0
    assert view.limit.permits is None


@given(st.lists(st.tuples(st.sampled_from(["join", "join", "leave", "resize", "wait"]), st.integers(0, 9))))
def test_no_permit_is_lost_or_given_twice_in_either_order(steps):
    clock, patience = [100.0], Patience()
    for _ in range(3):
        patience.gave_up(clock[0], 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("seawall.limits.semaphore.time", type("Time", (), {"monotonic": lambda: clock[0]}))
        permits, tickets = Semaphore(2, 3, patience), []
        for step, number in steps:
            before = permits.running
            if step == "join":
                tickets += filter(None, [permits.join()])
            elif step == "resize":
                permits.resize(1 + number % 3)
            elif step == "wait":
                clock[0] += number / 4
            elif tickets:
                permits.leave(tickets.pop(number % len(tickets)))
            assert permits.running == sum(ticket.done() and ticket.result() for ticket in tickets)
            assert permits.waiting == sum(not ticket.done() for ticket in tickets) <= 3
            assert permits.running <= max(before, permits.permits)
            assert not permits.waiting or permits.running >= permits.permits


def test_a_waiter_whose_task_is_interrupted_teaches_the_queue_its_patience():
    permits = AdaptiveSemaphore(Subject("upstream", "partner"), queue=5)
    permits.limit.permits = 1

    async def give_up():
        with Scope(0.01), pytest.raises(Cancelled):
            await interruptible(permits.enter(ASYNC))

    assert SYNC.run(permits.enter(SYNC))
    for _ in range(3):
        asyncio.run(give_up())
    assert permits.limit.patience.is_known(time.monotonic())
