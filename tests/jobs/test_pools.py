"""A real worker of each pool, on PostgreSQL. Forked children are what the other tests use."""

import os

import pytest

from outbound.testing import Reply, Upstream
from tests.jobs.deployment import OBSERVED, SETTINGS, deployed
from tests.support.databases import migrated_copy
from tests.support.versions import needs
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("pools")

SPAWNING = {
    "spawn": "CELERY_WORKER_POOL_START_METHOD = 'spawn'",
    "macos": "import billiard; billiard.set_start_method('spawn', force=True)",  # Its default there.
}
CAN_SPAWN = needs("celery", "5.7", "the prefork pool only forks")


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as upstream:
        upstream.script("/hook", Reply(200))
        yield upstream


@pytest.fixture(scope="module")
def live(request, tmp_path_factory, upstream):
    folder = tmp_path_factory.mktemp("pools")
    settings = f'{SETTINGS}[upstreams.shop]\nurl = "{upstream.url}"\nrelay = {{ callers = ["ana"] }}\n'
    with deployed(folder / "site", migrated_copy(request, "postgres", folder), settings) as deployment:
        yield deployment


@pytest.mark.parametrize(
    "pool", [*(pytest.param(it, marks=CAN_SPAWN) for it in SPAWNING), "solo", "threads", "gevent"]
)
def test_jobs_run_and_obey_cancelling_timeouts_and_sigterm(live, upstream, pool, tmp_path):
    live.stop_worker()
    live.site.write(f"with_{pool}.py", f"from project.settings import *\n{SPAWNING.get(pool, '')}")
    worker = live.worker(
        "--include=ledger.observed",
        f"--queues={'celery' if pool == 'gevent' else 'celery,async'}",
        f"--pool={'prefork' if pool in SPAWNING else pool}",
        concurrency=1 if pool in SPAWNING else 2,
        env={"DJANGO_SETTINGS_MODULE": f"with_{pool}", "TMPDIR": str(tmp_path)},
    )
    [folder] = tmp_path.glob("seawall-worker-*")
    for path in (folder, folder / "flags"):
        os.utime(path, (0, 0))
    eventually(lambda: (folder / "flags").stat().st_mtime)  # So a cleaner of old files leaves it alone.

    jobs = live.ask(f"[row.id for row in post.enqueue_many([{pool!r}] * 20)]")
    described = live.ask(f"{OBSERVED}.describe_process.enqueue().id")
    live.wait_for("succeeded", *jobs, described)
    assert len(live.entries(pool)) == 20
    assert ("spawn" in live.job(described)["stored_result"]) == (pool in SPAWNING)

    live.ask(f"__import__('relay').deliver('shop', 'POST', '/hook', json={pool!r}) and None")
    eventually(lambda: any(pool.encode() in call.body for call in upstream.calls("/hook")), timeout=40)

    calls = {"sleep": "note.enqueue('', %r)", "sql": "query.enqueue(%r)"}
    if pool != "gevent":
        calls["async"] = f"{OBSERVED}.awaiting.enqueue(%r)"
    for name, call in calls.items():
        job = live.ask(f"{call % (pool + name)}.id")
        live.wait_at(pool + name)
        assert live.ask(f"control.cancel({job!r})")
        live.wait_for("cancelled", job)

    job = live.ask(f"{OBSERVED}.overrun.enqueue(60, obeys=True).id")
    live.wait_for("failed", job)
    assert "ran past its timeout" in live.job(job)["error"]
    if pool not in SPAWNING:  # There is no process to kill, so a job that ignores its timeout runs on.
        live.wait_for("succeeded", live.ask(f"{OBSERVED}.overrun.enqueue(1, obeys=False).id"))

    job = live.ask(f"note.enqueue('', '{pool}term').id")
    live.wait_at(f"{pool}term")
    live.wait_for_heartbeat(job)
    assert worker.stop() == 0
    assert f"{job} is stopped by a shutdown" in worker.log
    assert live.job(job)["attempt"] == 0
    assert live.ask(f"control.cancel({job!r})")
    assert not [word for word in ("OverflowError", "ignored", "Cannot ") if word in worker.log]
    eventually(lambda: not worker.survivors())
    assert not folder.exists()


def test_a_gevent_worker_refuses_to_serve_a_queue_with_async_jobs(live):
    worker = live.site.worker("--include=ledger.observed", "--pool=gevent", "--queues=async", wait=False)
    assert worker.wait() == 1
    assert "observed.awaiting is an `async def`, which a gevent or eventlet pool cannot run" in worker.log
