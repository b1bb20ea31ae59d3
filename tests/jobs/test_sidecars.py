"""A worker replaces a sidecar that is frozen, and leaves alone one that is only slow."""

import signal
import time

from tests.support.processes import is_running
from tests.support.waiting import eventually

# It counts the worker's checks in a file, so that the test can wait for them. They come five times as often
# as usual, and so do the heartbeats.
APP = {
    "apps.py": """
        import ctypes, os, sys, time
        from pathlib import Path
        from django.apps import AppConfig

        class Config(AppConfig):
            name = "beside"

            def ready(self):
                from jobs import sidecars
                from jobs.celery import supervisor

                supervisor.CHECK_EVERY, supervisor.MIN_SILENCE, supervisor.RESTART_EVERY = 0.1, 1, 0
                check = supervisor.Supervisor.kill_frozen

                def counted(self):
                    check(self)
                    with open("checks", "a") as file:
                        file.write(".")

                supervisor.Supervisor.kill_frozen = counted

                class Idler(sidecars.Sidecar):
                    name, drain, advance = "idler", None, None

                    def is_needed(self):
                        return True

                    def run(self, worker):
                        Path(f"{os.getpid()}.name").write_text(worker.name)
                        while not Path(f"{os.getpid()}.seize").exists():
                            time.sleep(0.02)
                        ctypes.PyDLL(None).sleep(100)  # A PyDLL keeps the GIL during a call.

                sidecars.register(Idler())
                if "idler" in sys.argv:
                    Path(f"{os.getpid()}.importing").touch()
                    while Path("slow-import").exists():
                        time.sleep(0.02)
    """
}


def test_a_sidecar_is_replaced_if_it_is_stopped_or_keeps_the_gil_but_not_if_it_only_waits(site):
    site.configure("jobs.lease = 3")
    site.add_app("beside", APP)
    slow_import, checks = site.write("slow-import", ""), site.write("checks", "")
    worker = site.worker("--without-gossip", concurrency=1, wait=False)
    seen = []

    def file(process, suffix):
        return site.folder / f"{process.pid}.{suffix}"

    def next_sidecar():
        def find():
            return [it for it in worker.children() if it not in seen and file(it, "importing").exists()]

        seen.extend(worker.wait_until(find))
        assert not any(map(is_running, seen[:-1]))
        return seen[-1]

    def name_of(sidecar):
        return worker.wait_until(lambda: file(sidecar, "name").exists() and file(sidecar, "name").read_text())

    def outlives_the_limit(sidecar):
        enough = checks.stat().st_size + 12
        worker.wait_until(lambda: checks.stat().st_size > enough)
        return is_running(sidecar)

    starting = next_sidecar()
    assert outlives_the_limit(starting)
    starting.send_signal(signal.SIGSTOP)
    slow_import.unlink()

    stopped = next_sidecar()
    name = name_of(stopped)
    assert outlives_the_limit(stopped)
    worker.freeze()
    frozen_at = time.monotonic()
    eventually(lambda: time.monotonic() > frozen_at + 1.2)  # Longer than a sidecar may be silent.
    worker.thaw()
    assert outlives_the_limit(stopped)
    stopped.send_signal(signal.SIGSTOP)

    stuck = next_sidecar()
    assert name_of(stuck) == name
    file(stuck, "seize").touch()
    worker.wait_until(lambda: not is_running(stuck))
    assert worker.log.count("The idler has been frozen for 1 s") == 3
