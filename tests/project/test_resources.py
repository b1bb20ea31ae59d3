"""A site whose database connections, disk, memory or Redis run out or fail."""

import re
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg
import pytest
import requests

from cache_app import data_cache
from health import dependencies
from outbound.testing import Reply, Upstream
from project import redis_urls
from seawall.health_checks import CheckFailed
from seawall.limits.rates import Rate
from seawall.limits.shared_rates import SharedRate
from seawall.redis import redis_client
from tests.conftest import caches_on
from tests.support.servers import RedisServer
from tests.support.waiting import eventually


@pytest.fixture
def shop(site):
    with Upstream() as upstream:
        site.configure(f"""
            jobs = {{ lease = 2, sweep_every = 0.5 }}
            upstreams.shop = {{ url = "{upstream.url}", relay.callers = ["ana"] }}
        """)
        upstream.headers = {"Authorization": f"Bearer {site.run('token', 'create', 'ana').stdout.strip()}"}
        yield upstream


@pytest.mark.parametrize("server", ["uvicorn", "gunicorn"])
def test_idle_threads_give_their_connections_back(site, postgres_url, shop, server):
    web = site.web(server=server)

    def write(_):
        return requests.post(f"{web.url}/relay/shop/x", headers=shop.headers, timeout=30).status_code

    with ThreadPoolExecutor(16) as clients, psycopg.connect(postgres_url, autocommit=True) as database:
        others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
        assert set(clients.map(write, range(64))) == {202}
        assert database.execute(others).fetchone()[0] > 1
        eventually(lambda: database.execute(others).fetchone()[0] == 0)
        assert write(0) == 202


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can limit another process.")
def test_a_full_disk_is_named_and_an_outcome_waits_to_be_written(site, shop):
    worker, web = site.worker(concurrency=1, wait=False), site.web()

    def limit_files(size):
        for pid in (web.pid, worker.pid, *(child.pid for child in worker.children())):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    shop.script("*", lambda request: limit_files(1) or Reply(200))
    url = (
        web.url
        + requests.post(f"{web.url}/relay/shop/x", headers=shop.headers, timeout=30).headers["Location"]
    )
    eventually(shop.calls, 40)
    time.sleep(3)  # Longer than the lease.
    eventually(lambda: requests.get(f"{web.url}/health/ready", timeout=30).status_code == 503, every=0.2)
    limit_files(resource.RLIM_INFINITY)
    eventually(
        lambda: requests.get(url, headers=shop.headers, timeout=30).json()["state"] == "delivered", every=0.2
    )
    assert len(shop.calls()) == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can limit another process.")
def test_a_hundred_large_reads_fit_under_a_memory_cap(site, shop):
    shop.script("*", Reply(body=bytes(3_000_000), delay=0.5))
    web = site.web()

    def read(number):
        return len(requests.get(f"{web.url}/relay/shop/{number}", headers=shop.headers, timeout=60).content)

    read("first")
    before = psutil.Process(web.pid).memory_info()
    resource.prlimit(web.pid, resource.RLIMIT_DATA, (before.data + 400 * 2**20, resource.RLIM_INFINITY))
    with ThreadPoolExecutor(100) as clients:
        assert set(clients.map(read, range(100))) == {3_000_000}
    with open(f"/proc/{web.pid}/status") as status:
        peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status.read())[1])
    assert (peak - before.rss) // 2**20 < 400  # The bodies alone are 286 MB, and each is copied on its way.


def test_cached_bodies_push_out_no_rate_limit(settings):
    with RedisServer("--maxmemory", "16mb", "--maxmemory-policy", "volatile-lru") as server:
        settings.CACHES = caches_on(server)
        rate, passed = SharedRate("hourly", Rate.read("5/h")), 0
        for number in range(12 * 60):
            data_cache.set(f"body:{number}", bytes(200_000), ttl=3600)
            passed += number % 60 == 0 and rate.reserve().permits
        with server.client() as client:
            assert (passed, client.info()["evicted_keys"]) == (5, 0)
            assert client.keys("*e:body:719")


def test_a_redis_user_without_channels_is_reported(own_redis, settings):
    with own_redis.client() as client:
        client.execute_command("ACL", "SETUSER", "site", "on", ">secret", "~*", "+@all", "resetchannels")
    settings.CACHES = {"default": redis_urls.cache(own_redis.url.replace("//", "//site:secret@"))}
    with pytest.raises(CheckFailed, match="may not use channels"):
        dependencies.Redis().run()


def test_options_in_the_url_reach_neither_kombu_nor_our_timeouts(own_redis, settings):
    url = own_redis.url.removesuffix("/0") + "?db=3&socket_timeout=5&protocol=3"
    settings.CACHES = {"default": redis_urls.cache(url)}
    options = redis_client().client.connection_pool.connection_kwargs
    assert (options["db"], options["socket_timeout"], options["protocol"]) == (3, 0.25, 2)
    assert redis_urls.broker_url(url) == own_redis.url.removesuffix("0") + "3"


WAITING_JOB = """
from pathlib import Path
from jobs import job
from seawall import cancellation

@job(name="slow.wait")
def wait() -> None:
    Path("started").touch()
    while not Path("frozen").exists():
        cancellation.sleep(0.02)
"""


class Sentinel(RedisServer):
    def _arguments(self):
        (file := self.folder / "sentinel.conf").write_text(
            f"sentinel monitor main 127.0.0.1 {self.extra_args[0]} 1\n"
            "sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000\n"
        )
        return [file, "--sentinel", "--bind", "127.0.0.1", "--port", self.port]


def test_the_cache_and_the_broker_leave_a_frozen_primary_when_sentinel_replaces_it(site, shop):
    shop.script("*", Reply(200))
    site.add_app("slow", {"tasks.py": WAITING_JOB})
    site.redis.client().config_set("repl-diskless-sync-delay", 0)
    with RedisServer("--replicaof", "127.0.0.1", site.redis.port) as replica:
        eventually(lambda: replica.client().info()["master_link_status"] == "up")
        with Sentinel(site.redis.port) as sentinel:
            site.env["REDIS_URL"] = f"redis+sentinel://127.0.0.1:{sentinel.port}/main/0"
            worker, web = site.worker(concurrency=1, wait=False), site.web()
            worker.wait_for_log(r"@\S+ ready\.")
            site.run("jobs", "enqueue", "slow.wait")
            eventually((site.folder / "started").exists, 40)
            site.redis.freeze()  # Unlike a dead one, it closes no connection.
            (site.folder / "frozen").touch()  # The worker cannot acknowledge the only message that it holds.

            def cached_on_the_new_primary():
                assert requests.get(
                    f"{web.url}/relay/shop/{time.time()}", headers=shop.headers, timeout=30
                ).ok
                return replica.client().keys("*e:relay*")

            eventually(cached_on_the_new_primary, 40, every=0.3)
            job = site.run("jobs", "enqueue", "jobs.prune").stdout.strip()
            worker.wait_for_log(rf"{job}.* succeeded")
