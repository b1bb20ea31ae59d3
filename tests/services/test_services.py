"""Warm-ups and services, on real threads of this process."""

import asyncio
import sys
import threading
import time
from datetime import timedelta
from itertools import pairwise

import pytest
from asgiref.sync import sync_to_async
from django.db import connection, transaction
from hypothesis import given
from hypothesis import strategies as st

from seawall import Cancelled, Channel, cancellation, service, warm_up
from seawall.errors import ConfigError
from seawall.lifecycle.deadlines import shutdown_deadlines
from seawall.models import AuditRecord
from seawall.services import declarations, host, runner
from seawall.testing import recording
from tests.support.waiting import eventually


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(host, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(runner, "FIRST_PAUSE", 0.01)


def soon(seconds=20):
    return time.monotonic() + seconds


def test_warm_ups_run_in_order_until_they_pass_and_before_any_service(run, short_pauses, caplog):
    story, mended = [], threading.Event()

    @warm_up
    def flaky():
        if not mended.is_set():
            raise OSError("no route")
        story.append("flaky")

    @warm_up(timeout="20ms", required=False)
    async def optional():
        story.append("optional")
        await asyncio.sleep(60)

    service(name="tick", every=60)(lambda: story.append("tick"))
    process = run()
    eventually(lambda: caplog.text.count("Trying again") >= 2)
    assert process.not_ready.endswith("flaky failed, and is being tried again: OSError: no route.")
    assert story == []
    mended.set()
    eventually(lambda: story == ["flaky", "optional", "tick"] and process.not_ready is None)
    assert "optional failed: it ran out of time. Going on." in caplog.text


def test_a_stuck_warm_up_is_left_behind_if_it_is_optional_and_named_if_not(run, monkeypatch, caplog):
    monkeypatch.setattr(host, "UNWINDING", 0.01)
    never, release = threading.Event(), threading.Event()
    warm_up(timeout="100ms", required=False)(lambda: never.wait(30))
    warm_up(timeout="100ms")(lambda: release.wait(30))
    process = run()
    eventually(lambda: "is stuck in a call" in process.not_ready)
    assert "it ran out of time. Going on." in caplog.text
    release.set()
    eventually(lambda: process.not_ready is None)
    never.set()


def test_a_stop_during_warm_up_cancels_it_and_starts_no_service(run):
    began, ticks = threading.Event(), []
    warm_up(lambda: (began.set(), cancellation.sleep("1h")))
    service(name="tick", every=60)(lambda: ticks.append(1))
    process = run()
    assert began.wait(10)
    assert (process.stop(by=soon()), ticks) == ([], [])


def test_services_start_in_order_and_stop_in_reverse_each_at_once(run):
    running = threading.Semaphore(0)
    service(name="a")(lambda: (running.release(), cancellation.sleep("1h")))
    service(name="b", every="1h")(running.release)

    @service(name="c")
    async def foreign_wait():
        running.release()
        await asyncio.Event().wait()

    with recording() as seen:
        process = run()
        assert all(running.acquire(timeout=10) for _ in "abc")
        began = time.monotonic()
        assert process.stop(by=soon(60)) == []
    assert time.monotonic() - began < 5
    story = [
        (name, fields["service"]) for name, fields in seen if name in ("services.started", "services.stopped")
    ]
    assert story == [("services.started", it) for it in "abc"] + [("services.stopped", it) for it in "cba"]
    assert process.deaths == []


def test_what_ignores_the_stop_is_named_and_does_not_keep_others_running(run):
    release, running = threading.Event(), threading.Semaphore(0)
    service(name="polite")(lambda: (running.release(), cancellation.sleep("1h")))
    service(name="deaf")(lambda: (running.release(), release.wait(30)))
    process = run()
    assert all(running.acquire(timeout=10) for _ in range(2))
    assert process.stop(by=soon(1)) == ["the service deaf"]
    release.set()


def test_ticks_keep_their_pace_and_never_overlap(run):
    spans = []

    @service(name="tick", every="30ms")
    def tick():
        started = time.monotonic()
        time.sleep(0.12 if len(spans) == 1 else 0)
        spans.append((started, time.monotonic()))

    began = time.monotonic()
    run()
    eventually(lambda: len(spans) >= 7)
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
    assert spans[6][0] - began >= 0.12 + 5 * 0.03  # The ticks that the long one displaced were not made up.


@pytest.mark.parametrize(
    ("failure", "logged"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: cancellation.sleep("1h"), "it ran out of time"),
        (lambda: time.sleep(0.11), "it ran out of time"),
    ],
)
def test_a_failed_tick_is_logged_and_the_next_one_runs(run, caplog, failure, logged):
    ticks = []

    @service(name="tick", every="10ms", timeout="100ms")
    def tick():
        ticks.append(1)
        if len(ticks) == 1:
            failure()

    process = run()
    eventually(lambda: len(ticks) >= 2)
    assert f"A tick of tick failed: {logged}" in caplog.text
    assert (process.deaths, process.troubles()) == ([], [])


@pytest.mark.parametrize("is_async", [False, True])
def test_each_tick_has_a_clean_connection_whatever_the_last_one_left(run, transactional_db, is_async):
    found = []

    def tick():
        state = (connection.connection, connection.in_atomic_block, AuditRecord.objects.count())
        if len(found) == 1:
            transaction.atomic().__enter__()
            AuditRecord.add("tick", "left", "open")
        found.append(state)

    service(name="tick", every="10ms")(sync_to_async(tick) if is_async else tick)
    run()
    eventually(lambda: len(found) >= 4)
    assert found[:4] == [(None, False, 0)] * 4


@pytest.mark.parametrize("manner", ["hangs", "fails"])
def test_a_service_without_a_good_tick_is_stalled_until_it_has_one(run, manner):
    mended = threading.Event()

    @service(name="tick", every="20ms", stalled_after="200ms")
    def tick():
        if not mended.wait(30 if manner == "hangs" else 0):
            raise OSError("disk full")

    process = run()
    (trouble,) = eventually(process.troubles)
    assert trouble.startswith("tick is stalled")
    assert ("disk full" in trouble) == (manner == "fails")
    mended.set()
    eventually(lambda: not process.troubles())


def cancelled_by_itself():
    raise Cancelled


@pytest.mark.parametrize("end", [lambda: None, lambda: 1 / 0, lambda: sys.exit(0), cancelled_by_itself])
def test_a_loop_that_ends_in_any_way_has_died(run, end):
    service(name="loop")(end)
    process = run()
    assert eventually(lambda: process.deaths) == ["loop"]
    assert process.troubles()[0].startswith("loop has died")


def test_a_loop_that_may_restart_does_so_ever_more_slowly_and_says_so(run, short_pauses, monkeypatch):
    monkeypatch.setattr(runner, "STEADY_AFTER", 0.3)
    starts, troubles = [], []

    @service(name="loop", restart=True)
    def loop():
        starts.append(time.monotonic())
        if len(starts) < 5:
            raise OSError("refused")
        troubles.extend(eventually(lambda: processes)[0].troubles())
        cancellation.sleep("1h")

    processes = []
    processes.append(process := run())
    assert eventually(lambda: troubles) == ["loop is restarting (OSError: refused)."]
    assert starts[4] - starts[3] >= 0.08 * 0.75
    eventually(lambda: not process.troubles())
    assert process.deaths == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "two words"}, "needs a name"),
        ({"name": "x" * 101}, "needs a name"),
        ({"every": 0}, "`every` must be more than zero"),
        ({"every": "often"}, "`every`: 'often' is not a duration"),
        ({"every": 1, "channel": Channel()}, "not both"),
        ({"channel": []}, "must be a Channel"),
        ({"channel": Channel(), "singleton": True}, "no `singleton`"),
        ({"channel": Channel(), "batch": 0}, "`batch` must be a whole number"),
        ({"channel": Channel()}, "takes one argument"),
        ({"batch": 5}, "needs a `channel`"),
        ({"timeout": 5}, "is for ticks"),
        ({"every": 60, "stalled_after": 60}, "longer than `every`"),
    ],
)
def test_a_mistaken_declaration_is_refused_with_its_cause(options, message):
    with pytest.raises(ConfigError, match=message):
        service(**{"name": "x"} | options)(lambda: None)
    assert not declarations.services


def test_a_function_that_could_never_run_is_refused():
    def generator():
        yield

    with pytest.raises(ConfigError, match="generator"):
        service(name="x")(generator)
    with pytest.raises(ConfigError, match="takes no arguments"):
        warm_up(lambda request: None)


def test_a_name_and_a_channel_each_belong_to_one_service():
    channel = Channel()

    def one(item): ...

    def other(item): ...

    service(name="x", channel=channel)(one)
    service(name="x", channel=channel)(one)  # Its module was loaded again.
    with pytest.raises(ConfigError, match="have this name"):
        service(name="x", channel=Channel())(other)
    with pytest.raises(ConfigError, match="x reads this channel already"):
        service(name="y", channel=channel)(other)


@pytest.mark.parametrize("every", [90, "90", " 1M 30s ", timedelta(seconds=90)])
def test_every_is_any_spelling_of_a_duration(every):
    service(name="x", every=every)(lambda: None)
    assert declarations.services["x"].every == 90


@given(st.floats(0, 1000), st.floats(0.1, 1000))
def test_every_step_of_a_shutdown_has_time_inside_the_one_timeout(drain_delay, timeout):
    times = shutdown_deadlines(0, drain_delay, timeout)
    assert 0 <= times.close_port < times.cancel_requests < times.stop_services < times.give_up < times.exit
    assert times.close_port <= drain_delay
    assert times.exit == pytest.approx(timeout)
