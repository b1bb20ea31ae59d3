"""For tests of real senders: their workers, and an upstream's view of their calls."""

import threading
import time

from outbound.testing import Reply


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
