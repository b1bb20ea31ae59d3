"""Starts Python programs as forks of one process that has done the imports, which are most of a start's cost.

Each is an ordinary child of the test's process, with its own environment, folder and streams. Only Linux can
arrange that, so elsewhere `popen` starts a new interpreter.
"""

import atexit
import gc
import json
import os
import runpy
import socket
import subprocess
import sys
import threading
from functools import cache
from importlib import import_module
from pathlib import Path

from seawall.processes.standby import adopt_orphans

CHECKOUT = str(Path(__file__).parents[2])
# None of these reads Django's settings or the environment as it is imported.
MODULES = """
    aiohttp celery.app.base celery.app.task celery.bin.celery django.contrib.admin django.contrib.auth.hashers
    django.core.management django.db.migrations django.test kombu.transport.redis psycopg uvicorn yaml jinja2
    django.contrib.postgres.fields django.db.backends.postgresql.base django.db.backends.sqlite3.base
    django_redis.client celery.apps.worker celery.apps.beat cache_app health inbound relay.config
"""
_MAX_MESSAGE = 200_000
_lock = threading.Lock()


def popen(command, *, env=None, **options):
    """Like `subprocess.Popen`."""
    is_plain = command[0] == sys.executable and (env or {}).get("PYTHONPATH") == CHECKOUT
    # gevent must patch the standard library before anything else imports it.
    is_plain = is_plain and not any("gevent" in str(word) for word in command)
    is_plain = is_plain and not options.keys() & {"pass_fds", "preexec_fn"}
    is_plain = is_plain and (command[1] in ("-m", "-c") or str(command[1]).endswith(".py"))
    # A benchmark must measure processes as users start them.
    can_fork = sys.platform == "linux" and is_plain and "PYTEST_VERSION" in os.environ
    return (_Forked if can_fork else subprocess.Popen)(command, env=env, **options)


class _Forked(subprocess.Popen):
    def _execute_child(self, command, _executable, _preexec, _close, _passed, cwd, env, *more):
        pipes, is_new_session = more[3:9], more[14]
        streams = [own if given == -1 else given for own, given in enumerate((pipes[0], pipes[3], pipes[5]))]
        order = json.dumps([[str(word) for word in command[1:]], str(cwd or Path.cwd()), env, is_new_session])
        with _lock:
            channel = _parent()
            assert adopt_orphans(True)
            try:
                socket.send_fds(channel, [order.encode()], streams)
                self.pid, self._child_created = int(channel.recv(20)), True
            finally:
                assert adopt_orphans(False)
        self._close_pipe_fds(*pipes)


@cache
def _parent():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": CHECKOUT, "PYTHONUNBUFFERED": "1", "LC_ALL": "C.UTF-8"}
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        quiet = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
        process = subprocess.Popen(command, env=env, pass_fds=[theirs.fileno()], **quiet)
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


def _serve(channel):
    """Returns in each new process, with its order."""
    while True:
        order, streams, *_ = socket.recv_fds(channel, _MAX_MESSAGE, 3)
        if not order:
            os._exit(0)
        arguments, cwd, env, is_new_session = json.loads(order)
        readable, writable = os.pipe()
        if (between := os.fork()) == 0:
            if os.fork():  # Its child is now an orphan, which the test's process adopts.
                os._exit(0)
            if is_new_session:
                os.setsid()
            os.write(writable, b"%d" % os.getpid())
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
        else:
            os.waitpid(between, 0)
            channel.send(os.read(readable, 20))
        for descriptor in (readable, writable, *streams):
            os.close(descriptor)
        if between == 0:
            channel.close()
            return arguments, cwd, env


def _run(arguments, cwd, env):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.stdin = os.fdopen(0, closefd=False)
    if arguments[0] == "-m":
        sys.argv, sys.path[:0] = arguments[1:], [cwd]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments[0] == "-c":
        sys.argv, sys.path[:0] = ["-c", *arguments[2:]], [""]
        exec(arguments[1], {"__name__": "__main__"})
    else:
        sys.argv, sys.path[:0] = arguments, [str(Path(arguments[0]).resolve().parent)]
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    for name in MODULES.split():
        import_module(name)
    gc.freeze()
    _run(*_serve(socket.socket(fileno=int(sys.argv[1]))))
