import asyncio
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seawall import Cancelled, cancellation
from seawall.cancellation.interrupts import interruptible
from seawall.cancellation.scopes import Scope, Watch
from seawall.errors import Reason
from seawall.limits.backoff import backoff
from seawall.limits.semaphore import Semaphore
from seawall.telemetry.events import Event
from tests.support.waiting import eventually


def test_outside_any_work_nothing_is_cancelled():
    cancellation.check()
    assert (cancellation.remaining(), cancellation.cancelled()) == (None, False)


def test_a_deadline_ends_a_sleep_and_each_later_wait_and_except_exception_misses_it():
    with cancellation.after("20ms"):
        with pytest.raises(Cancelled) as raised:
            cancellation.sleep(60)
        with pytest.raises(Cancelled):
            cancellation.sleep(0)
        assert cancellation.remaining() == 0
    assert raised.value.reason is Reason.DEADLINE
    assert not isinstance(raised.value, Exception)
    cancellation.check()


def test_an_inner_deadline_can_only_tighten():
    with cancellation.after(5):
        with cancellation.after(60):
            assert cancellation.remaining() <= 5
        with cancellation.after(1):
            assert cancellation.remaining() <= 1


def test_a_shield_keeps_the_cancellation_out_but_allows_its_own_deadline():
    with Scope() as scope:
        scope.cancel()
        with cancellation.shield():
            cancellation.sleep(0.001)
            with pytest.raises(Cancelled), cancellation.after(0):
                cancellation.check()
        assert cancellation.cancelled()


@pytest.mark.parametrize(
    "wait",
    [
        lambda: cancellation.sleep(60),
        lambda: asyncio.run(cancellation.asleep(60)),
        lambda: asyncio.run(interruptible(asyncio.sleep(60))),
    ],
)
def test_another_thread_can_end_a_wait_inside_a_nested_scope(wait):
    with Scope() as outer, cancellation.after(60):
        threading.Timer(0.02, outer.cancel, [Reason.ABANDONED]).start()
        with pytest.raises(Cancelled) as raised:
            wait()
    assert raised.value.reason is Reason.ABANDONED


def test_a_moved_deadline_rings_at_its_new_time():
    rung = threading.Event()
    with Scope(60) as scope, Watch(rung.set):
        scope.move_deadline(time.monotonic() + 0.01)
        assert rung.wait(10)


def test_leaving_a_watch_waits_for_an_interrupt_in_progress():
    steps = []

    def interrupt():
        steps.append("began")
        time.sleep(0.05)
        steps.append("ended")

    with Scope() as scope:
        with Watch(interrupt):
            threading.Thread(target=scope.cancel).start()
            eventually(lambda: steps, every=0.001)
        assert steps == ["began", "ended"]


@given(st.integers(1, 10_000), st.floats(0.001, 100), st.floats(0, 1), st.floats(0, 1))
def test_each_pause_is_longer_than_the_last_until_the_longest(attempt, delay, one, other):
    pause, following = backoff(attempt, delay, 600, one), backoff(attempt + 1, delay, 600, other)
    assert 0.75 * delay <= pause <= 600
    assert following > pause or following >= 0.75 * 600


@given(st.lists(st.integers(-1, 9), max_size=60))
def test_permits_go_to_those_who_came_first_and_none_is_lost(steps):
    permits, tickets = Semaphore(2, queue=3), []
    for step in steps:
        if step < 5:
            ticket = permits.join()
            assert (ticket is None) == (len(tickets) == 5)
            tickets += [ticket] if ticket else []
        elif tickets:
            permits.leave(tickets.pop(step % len(tickets)))
        assert [ticket.done() for ticket in tickets] == [index < 2 for index in range(len(tickets))]
        assert permits.running + permits.waiting == len(tickets)


def test_users_text_cannot_forge_a_log_line(caplog):
    Event("test.happened", "Saw {text}")(text="a\nERROR %s \x1b[0m")
    assert caplog.messages == ["Saw a\\nERROR %s \\x1b[0m"]
