"""For tests of real senders: a shell that stays open in a site, and an upstream's view of its calls."""

import json
import os
import threading
import time
from textwrap import dedent

from outbound.testing import Reply
from tests.support.waiting import eventually

_SHELL = """
import ast, json, os, sys, traceback
from collections import Counter
from django.db import connection, transaction
from django.utils import timezone
from jobs import control
from jobs.models import Job
from relay.deliveries import operations
from relay.models import *
import relay

def history(id):
    delivery = Delivery.objects.get(id=id)
    return [delivery.state, *delivery.attempts.values_list("outcome", flat=True)]

answers = open(int(os.environ["ANSWERS"]), "w")
for line in sys.stdin:
    try:
        code = ast.parse(json.loads(line))
        last = code.body.pop().value if isinstance(code.body[-1], ast.Expr) else ast.Constant(None)
        exec(compile(code, "<test>", "exec"), globals())
        answer = True, eval(ast.unparse(last), globals())
    except Exception:
        answer = False, traceback.format_exc()
    print(json.dumps(answer, default=str), file=answers, flush=True)
"""


class Shell:
    """A `seawall shell` that runs the code that it is sent. It is killed with the site."""

    def __init__(self, site, env=None):
        (theirs_in, self._questions), (self._answers, theirs_out) = os.pipe(), os.pipe()
        main = "from project.cli import main; main()"
        site.start(
            *("shell", "-c", main, "shell", "--no-imports", "--command", _SHELL),
            env={"ANSWERS": str(theirs_out)} | (env or {}),
            stdin=theirs_in,
            pass_fds=[theirs_out],
        )
        os.close(theirs_in)
        os.close(theirs_out)

    def __del__(self):
        os.close(self._questions)
        os.close(self._answers)

    def send(self, code):
        """Start running `code`. Its last line, if it is an expression, gives the answer."""
        with open(self._questions, "w", closefd=False) as questions:
            print(json.dumps(dedent(code)), file=questions)
        return self

    def answer(self):
        with open(self._answers, closefd=False) as answers:
            succeeded, value = json.loads(answers.readline())
        assert succeeded, value
        return value

    def __call__(self, code):
        return self.send(code).answer()

    def deliver(self, *arguments, count=1, **options):
        """Store deliveries in one transaction, and return their ids."""
        return self(f"""
            with transaction.atomic():
                ids = [relay.deliver(*{arguments!r}, **{options!r}).id for _ in range({count})]
            ids
        """)

    def history(self, id):
        """A delivery's state, and then the outcome of each attempt."""
        return self(f"history({id!r})")

    def ending(self, id):
        eventually(lambda: self.history(id)[0] not in ("pending", "running"), 60)
        return self.history(id)

    def states(self):
        return self("Counter(Delivery.objects.values_list('state', flat=True))")

    def wait_for(self, **states):
        """Until there are exactly so many deliveries in each state."""
        try:
            eventually(lambda: self.states() == states, 60, every=0.1)
        except AssertionError:
            raise AssertionError(f"Expected {states}, and found {self.states()}") from None


class Gauge:
    """An upstream's script that notes the most calls at once.

    The first calls wait until `expected` are open, which a busy machine might otherwise never show.
    """

    def __init__(self, expected):
        self._expected, self._reached, self._lock = expected, threading.Event(), threading.Lock()
        self._open = self.peak = 0

    def __call__(self, _):
        with self._lock:
            self._open += 1
            self.peak = max(self.peak, self._open)
            if self._open >= self._expected:
                self._reached.set()
        self._reached.wait(8)
        time.sleep(0.05)
        with self._lock:
            self._open -= 1
        return Reply(200)


class Gate(threading.Event):
    """An upstream's script that answers once the test has called `set`."""

    def __call__(self, _):
        self.wait(120)
        return Reply(200)


def start_worker(site, *arguments, env=None):
    """With one pool process. It does not wait, so that several can start at once."""
    env = {"CELERY_SKIP_CHECKS": "1"} | (env or {})
    return site.worker("--without-gossip", *arguments, concurrency=1, wait=False, env=env)


def sender_of(worker):
    [sender] = worker.wait_until(
        lambda: [child for child in worker.children() if "jobs.celery.sidecar" in child.cmdline()]
    )
    return sender


def keys(calls):
    """The ids of the deliveries that made these calls."""
    return [call.headers["Idempotency-Key"] for call in calls]
