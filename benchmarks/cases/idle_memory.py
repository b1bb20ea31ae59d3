"""The memory of an idle `seawall up` that relays to one upstream, as the sum of its processes' PSS."""

import tempfile
import time
from pathlib import Path

import requests

from benchmarks.measuring import Target, figure
from outbound.testing import Reply, Upstream
from tests.support.site import Site
from tests.support.waiting import eventually

SETTLE = 15  # Seconds, in which each periodic duty has run.


def measured(what, up, at_most=None):
    time.sleep(SETTLE)
    sizes = {process.pid: process.memory_full_info().pss / 1e6 for process in up.survivors()}
    what, total = f"{what}, in MB", sum(sizes.values())
    yield Target(what, total, at_most=at_most) if at_most else figure(what, f"{total:.0f}")
    yield figure(f"its {len(sizes)} processes", " ".join(f"{sizes[pid]:.0f}" for pid in sorted(sizes)))


def run():
    with (
        tempfile.TemporaryDirectory() as folder,
        Site(Path(folder), redis=False, show_logs=False) as site,
        Upstream() as upstream,
    ):
        upstream.script("*", Reply(200))
        site.configure(f'[upstreams.shop]\nurl = "{upstream.url}"\nrelay.callers = ["ana"]')
        up = site.up()
        yield from measured("Once started", up, at_most=400)

        headers = {"Authorization": f"Bearer {site.run('token', 'create', 'ana').stdout.strip()}"}
        for method in ("GET", "POST"):
            requests.request(method, f"{up.url}/relay/shop/x", headers=headers, timeout=30).raise_for_status()
        requests.get(f"{up.url}/admin/login/", timeout=30).raise_for_status()
        site.run("jobs", "enqueue", "jobs.prune")
        up.wait_for_log(r"jobs\.prune.* succeeded")
        eventually(lambda: len(upstream.calls()) == 2, 30)
        yield from measured("After a read, a delivery, a job and an admin page", up)

        site.run("reload", timeout=150)
        yield from measured("After a reload", up)
        up.stop()
