"""A program behaves the same in a standby as in a new interpreter."""

import signal
import sys

import pytest

from tests.support.site import Site
from tests.support.waiting import eventually

PROGRAM = """
    import atexit, os, sys

    atexit.register(print, "exit handler")
    os.write(int(sys.argv[1]), b"through the descriptor")
    print(os.environ["GIVEN"], "PARENTS" in os.environ, os.getsid(0) == os.getpid(), sys.stdin.read())
    sys.exit(3)
"""
PARENT = """
    import os, signal, sys
    from seawall.processes import standby

    os.environ["PARENTS"] = "1"
    standby.prepare(int(sys.argv[1]))
    forked = [pid for pid, _ in standby._waiting]
    if forked:
        os.kill(forked[0], signal.SIGKILL)
        os.waitid(os.P_PID, forked[0], os.WEXITED | os.WNOWAIT)
    for detached in (True, False):
        ours, theirs = os.pipe()
        command = [sys.executable, "-m", "program", str(theirs)]
        options = {"env": {"GIVEN": "given"}, "pass_fds": [theirs], "detached": detached}
        child = standby.start(command, name="program", **options)
        if detached:
            print(child.stdout.read().decode().upper(), end="")
        else:
            child.stdin.write(b"input")
            child.communicate()
        print(child.wait(), os.read(ours, 100).decode())
        assert (child.pid in forked) == bool(forked)
"""


@pytest.fixture
def folder(tmp_path):
    with Site(tmp_path, redis=False) as site:
        yield site


def run(folder, code, *arguments):
    process = folder.start("parent", folder.write("parent.py", code), *arguments)
    assert process.wait() == 0
    return process.log.splitlines()


@pytest.mark.parametrize("standbys", [0, 3])
def test_a_program_gets_its_variables_and_descriptors_and_exits_in_order(folder, standbys):
    folder.write("program.py", PROGRAM)
    assert run(folder, PARENT, standbys) == [
        *("GIVEN FALSE TRUE ", "EXIT HANDLER", "3 through the descriptor"),
        *("given False False input", "exit handler", "3 through the descriptor"),
    ]


def test_standbys_end_with_a_parent_that_is_killed(folder):
    code = "import time, seawall.processes.standby as it; it.prepare(3); print('forked'); time.sleep(60)"
    parent = folder.start("parent", "-c", code)
    parent.wait_for_log("forked")
    assert len(parent.children()) == 3
    parent.stop(signal.SIGKILL)
    eventually(lambda: not parent.survivors())


def test_a_process_with_a_thread_or_a_connection_is_not_forked(folder):
    code = """
        import socket, threading
        from seawall.processes.standby import can_fork

        print(can_fork())
        with socket.create_server(("127.0.0.1", 0)):
            print(can_fork())
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        print(can_fork())
    """
    assert run(folder, code) == [str(sys.platform == "linux"), "False", "False"]
