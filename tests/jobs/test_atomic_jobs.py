"""Atomic jobs under real workers, where their long transaction gets in the way of Seawall's own writes."""

from urllib.parse import urlsplit

import psycopg
import pytest

from tests.jobs.deployment import deployed
from tests.support.databases import migrated_copy

ISOLATED = """
from project.settings import *
from psycopg import IsolationLevel
DATABASES["default"].setdefault("OPTIONS", {})["isolation_level"] = IsolationLevel.REPEATABLE_READ
"""


@pytest.mark.parametrize("chosen_in", ["settings", "server"])
def test_at_repeatable_read_a_job_outlasts_heartbeats_and_commits_once(request, tmp_path, chosen_in):
    url = migrated_copy(request, "postgres", tmp_path)
    if chosen_in == "server":
        with psycopg.connect(url, autocommit=True) as server:
            name = urlsplit(url).path[1:]
            server.execute(f"ALTER DATABASE \"{name}\" SET default_transaction_isolation = 'serializable'")
    with deployed(tmp_path / "site", url) as live:
        live.site.write("isolated.py", ISOLATED)
        live.worker(env={"DJANGO_SETTINGS_MODULE": "isolated"} if chosen_in == "settings" else {})
        long = live.ask("post.enqueue('long', 'gate').id")
        live.wait_at("gate")
        live.wait_for_heartbeat(long)
        live.open("gate")
        short = live.ask("[row.id for row in note.using(concurrency=2).enqueue_many(['short'] * 30)]")
        live.wait_for("succeeded", long, *short)
        assert live.outcomes(long) == ["succeeded"]
        assert (live.entries("long"), len(live.entries("short"))) == (["long"], 30)


def test_on_sqlite_a_job_that_holds_the_write_lock_can_be_cancelled(request, tmp_path):
    with deployed(tmp_path / "site", migrated_copy(request, "sqlite", tmp_path)) as live:
        live.worker()
        job = live.ask("post.enqueue('undone', 'gate').id")
        live.wait_at("gate")
        assert live.ask(f"control.cancel({job!r})")
        live.wait_for("cancelled", job)
        assert live.entries("undone") == []
        assert not list(tmp_path.glob("*-cancel-*"))


def test_a_server_that_refuses_to_watch_its_clients_still_runs_atomic_jobs(request, tmp_path):
    """PostgreSQL 14 on macOS refuses every interval, with the error that this one gets anywhere."""
    with deployed(tmp_path / "site", migrated_copy(request, "postgres", tmp_path)) as live:
        live.ask("setattr(__import__('jobs.storage.claims').storage.claims, 'CHECK_CLIENT_EVERY', '-1')")
        job = live.ask("post.enqueue('written').id")
        live.ask("__import__('jobs.testing').testing.drain() and None")
        assert (live.job(job)["state"], live.entries("written")) == ("succeeded", ["written"])
