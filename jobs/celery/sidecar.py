"""The entry point of a sidecar's process.

The worker sends its settings as JSON lines on standard input, and reads heartbeats from a pipe.
"""

import json
import logging
import os
import signal
import sys
import time
from contextlib import suppress

import django
from celery import signals

from jobs import sidecars
from jobs.celery import publishing
from jobs.celery.supervisor import CHECK_EVERY
from jobs.celery.task_events import task_events
from jobs.execution.shutdown import shutdown_limit
from seawall.processes.descriptors import raise_descriptor_limit
from seawall.processes.state import start_thread
from seawall.telemetry.counters import flush


def main(name: str, hostname: str, worker_name: str, heartbeat_pipe: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches the worker too, which then stops this.
    raise_descriptor_limit(10_240)
    django.setup()
    if app := publishing.app:
        app.set_default()
        level, file = os.environ.get("CELERY_LOG_LEVEL"), os.environ.get("CELERY_LOG_FILE")
        app.log.setup(int(level or logging.WARNING), file or None, hostname=hostname)
    signals.worker_process_init.send(sender=None)  # Where tracing and error trackers set a process up.
    task_events().hostname = hostname
    worker = sidecars.Worker(worker_name, task_events())

    def stop(*_: object) -> None:
        worker.kills_at = min(worker.kills_at, time.monotonic() + shutdown_limit())

    def follow_worker() -> None:
        for settings in map(json.loads, sys.stdin):
            worker.queues, worker.task_events.enabled = settings["queues"], settings["task_events"]
        stop()  # The worker has been killed, so nothing else would end this process.
        time.sleep(shutdown_limit())
        os._exit(1)

    def send_heartbeats() -> None:
        """This has its own thread, so a sidecar that waits for the database is not taken for frozen."""
        with suppress(BrokenPipeError):
            while True:
                os.write(int(heartbeat_pipe), b".")
                time.sleep(CHECK_EVERY)

    signal.signal(signal.SIGTERM, stop)
    start_thread("heartbeat", send_heartbeats)
    start_thread("follow-worker", follow_worker)
    status = 1
    try:
        sidecars.registry[name].run(worker)
        worker.task_events.flush()
        flush()
        status = 0
    except Exception:
        logging.getLogger("seawall.jobs").exception("The %s failed", name)
    finally:
        os._exit(status)  # A usual exit would wait for the threads that are still blocked on a socket.


if __name__ == "__main__":
    main(*sys.argv[1:])
