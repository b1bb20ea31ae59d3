"""The supervisor, over small real processes whose every signal shows in the output."""

import os
import re
import signal

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from project.launcher.restarts import MAX_CRASHES, STEADY_AFTER, Crashes
from tests.support.processes import is_running
from tests.support.site import Site
from tests.support.waiting import eventually

CHILD = """
    import os, signal, sys

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    if not (helper := os.fork()):
        signal.sigwait({signal.SIGINT, signal.SIGTERM})
        print("helper was signalled")
        os._exit(0)
    print(f"running as {os.getpid()} with {helper}")
    while True:
        number = signal.sigwait({signal.SIGINT, signal.SIGTERM})
        with open("signals", "a") as record:
            record.write(f"{sys.argv[1]} {number.name}\\n")
        if sys.argv[1] != "stubborn":
            sys.exit()
"""
LAUNCHER = """
    import sys
    from pathlib import Path

    from project.data_folder import DataFolder
    from project.launcher.child import Child
    from project.launcher.folder_lock import lock_folder
    from project.launcher.supervisor import Supervisor

    grace, *names = sys.argv[1:]
    stages = [[Child(name, [sys.executable, "-S", "child.py", name], ready_text="running")] for name in names]
    with lock_folder(DataFolder(Path("data"))) as claim:
        Supervisor(stages, float(grace), [claim]).run(lambda: print("all ready"))
"""


@pytest.fixture
def launch(tmp_path):
    with Site(tmp_path, redis=False) as site:
        site.write("child.py", CHILD)
        site.write("launcher.py", LAUNCHER)

        def launch(*names, grace=60):
            launcher = site.start("launcher", "launcher.py", grace, *names)
            launcher.wait_for_log("all ready")
            launcher.children()
            return launcher

        yield launch


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_group_stops_the_stages_in_reverse_and_leaves_no_process(launch, tmp_path, number):
    launcher = launch("redis", "worker")
    os.killpg(launcher.pid, number)  # As a terminal does.
    assert launcher.wait() == 0
    assert (tmp_path / "signals").read_text() == "worker SIGTERM\nredis SIGTERM\n"
    assert "helper was signalled" not in launcher.log
    eventually(lambda: not launcher.survivors())


def test_a_child_that_dies_is_reported_and_replaced_along_with_its_own_children(launch):
    launcher = launch("worker")
    child, helper = (
        psutil.Process(int(pid)) for pid in re.search(r"as (\d+) with (\d+)", launcher.log).groups()
    )
    child.kill()
    launcher.wait_for_log(r"worker was killed by signal 9\. Starting it again.*\nworker \| running as")
    assert not is_running(helper)


def test_a_child_that_outstays_its_grace_is_killed_and_named(launch):
    launcher = launch("stubborn", grace=0.2)
    assert launcher.stop() == 0
    assert "stubborn had not stopped, and was killed" in launcher.log
    eventually(lambda: not launcher.survivors())


def test_asking_again_does_not_wait_for_the_grace_period(launch):
    launcher = launch("stubborn", grace=600)
    eventually(lambda: launcher.send_signal(signal.SIGINT) or not launcher.running, every=0.2)
    assert "stubborn had not stopped, and was killed" in launcher.log


def test_a_killed_launcher_leaves_no_orphan_and_the_next_one_starts_after_them(launch, tmp_path):
    launcher = launch("redis", "worker")
    orphans = [psutil.Process(int(pid)) for pid in re.findall(r"running as (\d+)", launcher.log)]
    launcher.stop(signal.SIGKILL)
    launch("web")
    assert not any(map(is_running, orphans))
    assert (tmp_path / "signals").read_text() == "worker SIGTERM\nredis SIGTERM\n"
    eventually(lambda: not launcher.survivors())


@given(st.lists(st.floats(0, 2 * STEADY_AFTER), max_size=30))
def test_only_an_unbroken_run_of_early_deaths_is_a_crash_loop(lifetimes):
    crashes = Crashes()
    for index, lifetime in enumerate(lifetimes):
        delay = crashes.record(lifetime)
        since_first_death = lifetimes[: index + 1][1 - MAX_CRASHES :]
        looping = index + 1 >= MAX_CRASHES and max(since_first_death) < STEADY_AFTER
        assert (delay is None) == looping
        assert looping or 0 < delay < 2
