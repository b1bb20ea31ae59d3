import asyncio
import threading
import time
from contextvars import copy_context

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seawall import (
    Cancelled,
    Channel,
    ChannelClosed,
    ChannelFull,
    SeawallError,
    cancellation,
    service,
    testing,
    warm_up,
)
from seawall.errors import ConfigError
from seawall.limits import thread_budget
from seawall.models import AuditRecord
from seawall.services.channel import Receiver
from tests.support.waiting import eventually


@pytest.fixture
def full():
    channel = Channel(capacity=1)
    Receiver(channel).open("reader")
    channel.put("first")
    return channel


@given(st.integers(1, 4), st.lists(st.integers(0, 3)))
def test_a_channel_is_a_bounded_queue(capacity, steps):
    channel, model = Channel(capacity), []
    Receiver(channel).open("reader")
    for item, take in enumerate(steps):
        if take and model:
            assert Receiver(channel).take(take) == model[:take]
            del model[:take]
        else:
            assert channel.try_put(item) == (len(model) < capacity)
            model = [*model, item][:capacity]
        assert channel.waiting == len(model)


def test_many_writers_through_a_narrow_channel_lose_nothing_and_keep_their_order(run, clients):
    channel, read = Channel(capacity=2), []
    service(name="reader", channel=channel)(lambda item: read.append(item))
    process = run()

    async def write_async(writer):
        for number in range(100):
            await channel.aput((writer, number))

    def write(writer):
        if writer % 2:
            asyncio.run(write_async(writer))
        else:
            for number in range(100):
                channel.put((writer, number))

    list(clients.map(write, range(6)))
    assert process.stop(by=time.monotonic() + 20) == []
    for writer in range(6):
        assert [number for by, number in read if by == writer] == list(range(100))


def test_a_wait_for_room_ends_with_its_timeout_the_cancellation_or_the_reader(full, clients):
    with pytest.raises(ChannelFull, match="reader holds 1 items"):
        full.put("late", timeout="10ms")
    with pytest.raises(Cancelled), cancellation.after(0.01):
        full.put("late")
    with pytest.raises(Cancelled), cancellation.after(0.01):
        asyncio.run(full.aput("late"))
    waiter = clients.submit(full.put, "late", timeout=None)
    eventually(lambda: full._waiters)
    Receiver(full).close()
    assert isinstance(waiter.exception(10), ChannelClosed)
    assert (Receiver(full).take(5), Receiver(full).take(5)) == (["first"], [])


def test_waiting_requests_hold_only_their_share_of_the_threads(full, clients):
    budget = thread_budget.ThreadBudget(threads=4)

    def request(item):
        thread_budget.current.set(thread_budget.RequestThread(budget))
        full.put(item)

    requests = [clients.submit(copy_context().run, request, item) for item in range(4)]
    (refused,) = eventually(lambda: [it for it in requests if it.done()])
    assert isinstance(refused.exception(), thread_budget.OverBudget)
    assert len([Receiver(full).take(1) for _ in range(4)]) == 4
    assert sum(it.exception(10) is None for it in requests) == 3


def test_a_channel_offers_only_its_writers_end():
    public = {name for name in dir(Channel()) if not name.startswith("_")}
    assert public == {"aput", "capacity", "put", "try_put", "waiting"}


def test_a_channel_that_nothing_reads_takes_nothing():
    with pytest.raises(ChannelClosed, match="No service reads this channel in this process"):
        Channel().put(1)


@pytest.mark.parametrize("capacity", [0, -1, "5", 2.5, True, 1_000_001])
def test_a_capacity_is_a_bounded_whole_number(capacity):
    with pytest.raises(ConfigError, match="capacity"):
        Channel(capacity)


def test_a_stop_empties_the_channel_uncancelled_and_a_bad_batch_costs_only_itself(
    run, transactional_db, clients, caplog
):
    channel, go = Channel(), threading.Event()
    warm_up(lambda: go.wait(20))

    @service(name="reader", channel=channel, batch=2)
    def store(texts):
        if "bad" in texts:
            eventually(lambda: not channel._open)
            raise ValueError("a bad one")
        AuditRecord.add("reader", "store", "+".join(texts))

    process = run()
    for text in ["bad", "worse", "a", "b", "c"]:
        channel.put(text)
    go.set()
    eventually(lambda: process.not_ready is None)
    assert process.stop(by=time.monotonic() + 20) == []
    assert sorted(AuditRecord.objects.values_list("target", flat=True)) == ["a+b", "c"]
    assert "A tick of reader failed: ValueError: a bad one" in caplog.text
    assert "lost" not in caplog.text
    with pytest.raises(ChannelClosed, match="reader has stopped"):
        channel.try_put("late")


def test_a_reader_is_stalled_only_while_it_has_work(run):
    channel, go = Channel(), threading.Event()
    service(name="reader", channel=channel, stalled_after="50ms")(lambda item: go.wait(20) / item)
    process = run()
    channel.put(0)
    assert eventually(process.troubles)[0].startswith("reader is stalled")
    go.set()
    eventually(lambda: not process.troubles())


def test_a_reader_that_keeps_up_but_only_fails_is_stalled_until_it_succeeds(run):
    channel = Channel()
    service(name="reader", channel=channel, stalled_after="200ms")(lambda item: 1 / item)
    process = run()

    def fail_once_more():
        with testing.recording() as seen:
            channel.put(0)
            eventually(lambda: "services.failed" in dict(seen))
        return process.troubles()

    assert "ZeroDivisionError" in eventually(fail_once_more)[0]
    channel.put(1)
    eventually(lambda: not process.troubles())


def test_items_that_wait_for_the_warm_up_are_counted_as_lost_at_a_stop(run, caplog):
    channel = Channel()
    warm_up(lambda: cancellation.sleep("1h"))
    service(name="reader", channel=channel)(lambda item: None)
    process = run()
    channel.put("early")
    assert process.stop(by=time.monotonic() + 20) == []
    assert "reader still held 1 items" in caplog.text


def test_the_testing_aid_runs_each_kind_inside_the_tests_transaction(db):
    channel = Channel()

    def add(target):
        AuditRecord.add("test", "ran", target)

    warm_up(lambda: add("warm-up"))
    service(name="reader", channel=channel)(add)

    @service(name="tick", every=60, singleton=True)
    async def tick():
        await AuditRecord.objects.acreate(target="tick")

    @service(name="loop")
    def loop():
        with cancellation.shield():
            add("loop")
        cancellation.sleep("1h")

    testing.run_warm_ups()
    testing.run_tick(tick)
    testing.run_loop("loop", "100ms")
    with testing.reading(channel):
        channel.put("item")
    ran = AuditRecord.objects.order_by("id").values_list("target", flat=True)
    assert list(ran) == ["warm-up", "tick", "loop", "item"]


def test_the_testing_aid_raises_what_a_process_would_only_log():
    service(name="tick", every=60)(lambda: 1 / 0)
    service(name="loop")(lambda: None)
    with pytest.raises(ZeroDivisionError):
        testing.run_tick("tick")
    with pytest.raises(SeawallError, match="must run until it is cancelled"):
        testing.run_loop("loop", 10)
    with pytest.raises(SeawallError, match="Use run_loop"):
        testing.run_tick("loop")
    with pytest.raises(SeawallError, match="Declared: tick, loop"):
        testing.run_tick("tock")
