"""Has the release of format 1 bring a delivery into every state, and kills its worker.

`python -m tests.contract.storing_deliveries` writes stored/1-deliveries/.
"""

import tempfile
from pathlib import Path

from outbound.testing import Reply, Upstream
from tests.contract import release
from tests.contract.storing import STORED, empty_site, save
from tests.relay.deployment import Shell
from tests.support.waiting import eventually

FOLDER = STORED / "1-deliveries"


def prepare(site, upstream_url, *, retries):
    site.env["SECRET_KEY"] = "the key of the stored fixtures"
    site.configure(
        "jobs = { lease = 3, sweep_every = 0.2 }\n"
        + "".join(
            f"""
            [upstreams.{name}]
            url = "{upstream_url}"
            attempt_timeout = 15
            relay.callers = ["storefront"]
            relay.delivery = {{ delay = 0, retries = {retries}, concurrency = {concurrency} }}
            """
            for name, concurrency in {"shop": 4, "paused": 4, "capped": 1}.items()
        )
    )


def store(site, upstream, old):
    prepare(site, upstream.url, retries=3)
    upstream.script("/delivered", Reply(201, body="created"))
    upstream.script("/failed", Reply(400))
    upstream.script("/retrying", Reply(429), Reply(429, headers={"Retry-After": "3600"}))
    for name in ("unknown", "resent"):
        upstream.script(f"/{name}", Reply(500))
    for name in ("killed-post", "killed-put"):
        upstream.script(f"/{name}", Reply(200, delay=60))
    shell, ids = Shell(site, old), {}
    shell(release.CALLER)
    assert shell("Delivery().format") == 1
    worker = site.worker(concurrency=3, env=old)

    def write(name, to="shop", method="POST", headers=None):
        ids[name] = shell(f"write({method!r}, '{to}/{name}', {headers!r})")

    def reaches(name, job_state, **fields):
        job_id = f"Delivery.objects.filter(id={ids[name]!r}, **{fields!r}).values('job_id')"
        eventually(lambda: shell(f"Job.objects.filter(id__in={job_id}, state={job_state!r}).exists()"), 60)

    shell("operations.set_paused('paused', True, 'test')")
    write("held", to="paused")
    for name in ("delivered", "failed", "unknown", "resent", "retrying"):
        write(name)
    for name in ("delayed", "cancelled", "job-cancelled-before", "job-cancelled-after"):
        write(name, headers={"Seawall-Delay": "1h"})
    shell(f"client.post('/api/v1/deliveries/{ids['cancelled']}/cancel/')")
    reaches("held", "scheduled", held=True)
    reaches("delivered", "succeeded")
    reaches("cancelled", "cancelled", state="cancelled")
    for name in ("failed", "unknown", "resent"):
        reaches(name, "failed")
    reaches("retrying", "scheduled", attempt_count=2)

    write("killed-post", to="capped")
    write("killed-put", method="PUT")
    worker.wait_until(lambda: upstream.calls("/killed-post") and upstream.calls("/killed-put"))
    write("blocked", to="capped")
    reaches("blocked", "blocked")
    worker.kill()

    write("pending")
    shell("[operations.set_paused('shop', paused, 'test') for paused in (True, False)]")  # For `relay.wake`.
    shell("control.enqueue('relay.apply_caps', {}).id")
    with site.redis.client() as redis:
        eventually(lambda: sum(map(redis.llen, redis.scan_iter("celery*", _type="list"))) >= 3)
    save(site, FOLDER, {"deliveries": ids, "stored_at": shell("timezone.now()")})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Upstream() as upstream, empty_site(Path(folder)) as site:
        store(site, upstream, release.unpack(Path(folder, "release")))
