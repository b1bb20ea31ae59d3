"""The release's worker and web process run on a migrated database, beside a new worker.

It needs the repository's history, so run it by name: scripts/test tests/contract/check_rolling_upgrade.py
"""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import requests

from outbound.testing import Reply, Upstream
from tests.contract import release
from tests.relay.deployment import Shell, keys, start_worker
from tests.support.site import Site
from tests.support.waiting import eventually


def test_nothing_is_lost_or_sent_twice_while_both_releases_run(tmp_path, postgres_server):
    old, lock, tries = release.unpack(tmp_path / "release"), threading.Lock(), Counter()

    def answer(call):
        """Every third write is refused once, so that retries cross from one release to the other."""
        with lock:
            tries[call.body] += 1
            return Reply(429 if tries[call.body] == 1 and int(call.body) % 3 == 0 else 200, delay=0.03)

    with Upstream() as upstream, Site(tmp_path / "site", postgres_server.create_database()) as site:
        upstream.script("*", answer)
        site.configure(f"""
            jobs = {{ sweep_every = 0.2 }}
            upstreams.shop.url = "{upstream.url}"
            upstreams.shop.breaker = false
            upstreams.shop.relay = {{ callers = ["storefront"], delivery.delay = 0.2 }}
        """)
        old_shell = Shell(site, old)
        headers = {"Authorization": f"Bearer {old_shell(release.CALLER)}"}
        assert old_shell("Delivery().format") == 1
        old_worker, old_web = site.worker(concurrency=4, env=old), site.web(env=old)

        def call(method, path, **options):
            response = requests.request(method, old_web.url + path, timeout=30, **options)
            assert response.ok, response.text
            return response.json()

        def write(number, **more):
            return call("POST", "/relay/shop/pay", data=str(number), headers=headers | more)["id"]

        with ThreadPoolExecutor(3) as writers:
            ids = list(writers.map(write, range(30)))
            during = writers.map(write, range(30, 250))
            site.run("migrate")
            new_worker, shell = start_worker(site), Shell(site)
            for number in range(250, 300):
                ids += shell.deliver("shop", "POST", "/pay", body=str(number))
            ids += during

        # The release's web process shows, cancels and replays a delivery of the new format.
        [later] = shell.deliver("shop", "POST", "/pay", body="300", delay="1h")
        assert call("GET", f"/api/v1/deliveries/{later}/", headers=headers)["state"] == "pending"
        for verb in ("cancel", "replay"):
            call("POST", f"/api/v1/deliveries/{later}/{verb}/", headers=headers)
        shell.wait_for(delivered=301)

        assert set(keys(upstream.calls())) == {*ids, later}
        assert tries == {str(number).encode(): 1 + (number % 3 == 0) for number in range(301)}
        assert shell("Attempt.objects.count()") == tries.total()
        by_new_worker = shell("Delivery.objects.filter(format=1).exclude(sender='').count()")
        print(f"The new worker sent {by_new_worker} of the 250 that the release stored.")
        assert 0 < by_new_worker < 250
        assert old_worker.stop() == 0
        eventually(
            lambda: shell("Job.objects.filter(state__in=['queued', 'running', 'failed']).count()") == 0, 60
        )
        assert "The sender met" not in new_worker.log
