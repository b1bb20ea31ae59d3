"""Redis down, frozen, wiped, full and failing over."""

import asyncio
import random
import time
from contextlib import suppress

import pytest
from django.core.cache import cache
from redis import ResponseError

from cache_app import data_cache
from cache_app.data import backplane
from cache_app.data.levels import levels
from seawall.redis import redis_client
from seawall.testing import recording
from tests.cache_app.conftest import Loader
from tests.conftest import caches_on
from tests.support.peer import Peer
from tests.support.servers import RedisServer
from tests.support.waiting import eventually


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_calls_succeed_and_only_the_first_waits_for_redis(own_redis, settings, fault):
    settings.SEAWALL = {"redis": {"timeout": 1}}
    cache.get("the project's own pool, whose timeouts are not ours")
    data_cache.set("warm", 1)
    getattr(own_redis, fault)()
    started = time.monotonic()
    with recording() as seen:
        for number in range(20):
            assert data_cache.get_or_set(f"k{number}", Loader(), tags=["t"]) == "v1"
            data_cache.set("written", number)
            data_cache.invalidate("other")
    assert time.monotonic() - started < 5  # One timeout is 1 s, and sixty would be a minute.
    assert [name for name, _ in seen].count("redis.lost") <= 1
    assert not redis_client().up
    assert eventually(lambda: data_cache.fetch("k0", Loader()).source == "memory")
    assert data_cache.get("written") == 19


@pytest.mark.parametrize("change", ["invalidate", "delete", "set", "flood"])
def test_changes_that_redis_missed_are_replayed_without_further_calls(own_redis, monkeypatch, change):
    monkeypatch.setattr(backplane, "MAX_MISSED", 5)
    data_cache.set("k", "old", tags=["t"])
    own_redis.freeze()
    eventually(lambda: not redis_client().up)  # So that the change is never sent, and cannot land by itself.
    if change == "flood":
        data_cache.invalidate("t", *"abcdefg")
    else:
        getattr(data_cache, change)(*{"invalidate": ["t"], "delete": ["k"], "set": ["k", "new"]}[change])
    assert data_cache.get("k") != "old"
    own_redis.thaw()
    eventually(lambda: not levels().backplane.missed)
    with Peer(own_redis.url) as peer:
        assert peer.ask("from cache_app import data_cache; data_cache.get('k')") is None


def test_memory_is_emptied_when_messages_may_have_been_missed(redis):
    data_cache.set("k", "old")
    eventually(lambda: data_cache.fetch("k", int).source == "memory")
    redis.delete("seawall:cache:1:e:k")
    redis.client_kill_filter(_type="pubsub")
    assert eventually(lambda: data_cache.get("k") is None, timeout=5)


def test_a_stale_value_in_memory_serves_when_redis_and_the_source_are_both_down(own_redis):
    data_cache.get_or_set("k", lambda: "old", ttl=0.05, stale_if_error=60)
    own_redis.kill()
    eventually(lambda: data_cache.get("k") is None)
    assert data_cache.get_or_set("k", Loader(error=OSError()), stale_if_error=60) == "old"


def test_a_load_during_which_redis_is_wiped_is_not_stored(redis):
    def load():
        redis.flushall()
        return "maybe outdated"

    assert data_cache.get_or_set("k", load) == "maybe outdated"
    assert data_cache.get_or_set("k", lambda: "next") == "next"
    assert data_cache.get("k") == "next"


def test_the_cache_works_again_after_redis_restarts(own_redis):
    data_cache.set("k", 1)
    own_redis.kill()
    data_cache.get("other")
    own_redis.start()
    with own_redis.client() as client:
        assert eventually(lambda: data_cache.set("k", 2) or client.exists("seawall:cache:1:e:k"))


@pytest.mark.parametrize("policy", ["allkeys-random", "noeviction"])
def test_a_full_redis_never_serves_an_invalidated_value(settings, policy):
    with RedisServer("--maxmemory-policy", policy) as server, server.client() as client:
        settings.CACHES = caches_on(server)
        data_cache.get("connect")
        client.config_set("maxmemory", client.info("memory")["used_memory"] + 600_000)
        rng, versions = random.Random(1), [0] * 5
        for _ in range(1200):
            if rng.random() < 0.05:  # The cache keeps within bounds, so something else must fill Redis.
                with suppress(ResponseError):
                    client.set(f"other{rng.random()}", bytes(50_000), ex=60)
            number = rng.randrange(300)
            group = number % 5
            if rng.random() < 0.02:
                versions[group] += 1
                data_cache.invalidate(f"g{group}")
            value = (versions[group], "x" * 10_000)
            assert (
                data_cache.get_or_set(f"k{number}", lambda v=value: v, tags=[f"g{group}"], memory_ttl=0)
                == value
            )
        assert client.info("stats")["evicted_keys"] or "errorstat_OOM" in client.info("errorstats")


def test_sites_with_different_key_prefixes_are_apart(redis, redis_server, settings):
    data_cache.set("k", "first site's")
    settings.CACHES = {"default": caches_on(redis_server)["default"] | {"KEY_PREFIX": "second"}}
    assert data_cache.get("k") is None


class Sentinel(RedisServer):
    def __init__(self, primary):
        super().__init__()
        self.primary = primary

    def _arguments(self):
        file = self.folder / "sentinel.conf"
        file.write_text(
            f"bind 127.0.0.1\nport {self.port}\nsentinel monitor main 127.0.0.1 {self.primary.port} 1\n"
            "sentinel down-after-milliseconds main 500\nsentinel failover-timeout main 2000\n"
        )
        return [file, "--sentinel"]


def test_the_cache_follows_a_sentinel_failover(settings):
    with (
        RedisServer("--repl-diskless-sync-delay", 0) as primary,
        RedisServer("--replicaof", "127.0.0.1", primary.port) as replica,
        replica.client() as successor,
    ):
        eventually(lambda: successor.info("replication")["master_link_status"] == "up", timeout=30)
        with Sentinel(primary) as sentinel, sentinel.client(protocol=2) as watcher:
            options = {
                "CLIENT_CLASS": "django_redis.client.SentinelClient",
                "CONNECTION_FACTORY": "django_redis.pool.SentinelConnectionFactory",
                "SENTINELS": [("127.0.0.1", sentinel.port)],
            }
            backend = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": "redis://main/0"}
            settings.CACHES = {"default": backend | {"OPTIONS": options}}
            data_cache.set("kept", 1)
            data_cache.set("k", "old", tags=["t"])
            eventually(lambda: successor.exists("seawall:cache:1:e:k"))
            eventually(
                lambda: [it["master-link-status"] for it in watcher.sentinel_slaves("main")] == ["ok"], 30
            )
            primary.kill()
            data_cache.invalidate("t")
            assert data_cache.get_or_set("during", lambda: "served") == "served"
            assert asyncio.run(data_cache.aget_or_set("also during", lambda: "served")) == "served"
            eventually(lambda: redis_client().up and not levels().backplane.missed, timeout=60)
            levels.reset()
            assert (data_cache.get("kept"), data_cache.get("k")) == (1, None)
            assert asyncio.run(data_cache.aget_or_set("after", lambda: "stored")) == "stored"
            assert successor.exists("seawall:cache:1:e:after")
