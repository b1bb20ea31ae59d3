"""The programs that an attempt starts end with it, under real workers."""

import psutil
import pytest

from tests.jobs.deployment import deployed
from tests.support.databases import migrated_copy
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("programs")

STARTING = "__import__('ledger.starting').starting"


@pytest.fixture(scope="module")
def deployment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    with deployed(folder / "site", migrated_copy(request, "postgres", folder)) as deployment:
        yield deployment


@pytest.fixture
def live(deployment):
    deployment.worker("--include=ledger.starting", concurrency=1)
    return deployment


def started(live, kind, name, how):
    """The job's id, and the id of the program that its shell started."""
    job = live.ask(f"{STARTING}.{kind}.enqueue({name!r}, {how!r}).id")
    live.wait_at(name)
    return job, int((live.site.folder / f"{name}.reached").read_text())


def runs(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("how", ["run", "system", "ignore-sigterm"])
def test_a_timeout_ends_them(live, how):
    job, program = started(live, "hurried", f"timeout-{how}", how)
    live.wait_for("failed", job)
    assert "timeout" in live.job(job)["error"]
    assert not runs(program)


def test_a_cancel_ends_them(live):
    job, program = started(live, "patient", "cancel", "run")
    assert runs(program)
    assert live.ask(f"control.cancel({job!r})")
    live.wait_for("cancelled", job)
    assert not runs(program)


def test_a_crash_ends_them(live):
    job, program = started(live, "patient", "crash", "crash")
    live.wait_for("failed", job)
    assert not runs(program)
    assert not runs(int((live.site.folder / "crash.reached").read_text()))  # The last attempt's.


def test_a_success_ends_them_unless_they_have_a_session_of_their_own(live):
    job, program = started(live, "patient", "forgotten", "forget")
    live.wait_for("succeeded", job)
    assert not runs(program)

    job, program = started(live, "patient", "detached", "detach")
    live.wait_for("succeeded", job)
    assert runs(program)
    psutil.Process(program).kill()


def test_in_the_thread_pool_a_cancel_ends_only_that_attempts(deployment):
    deployment.stop_worker()
    deployment.worker("--include=ledger.starting", "--pool=threads", concurrency=2)
    (first, its), (second, others) = (started(deployment, "patient", name, "run") for name in ("a", "b"))
    assert deployment.ask(f"control.cancel({first!r})")
    deployment.wait_for("cancelled", first)
    assert (runs(its), runs(others)) == (False, True)
    assert deployment.ask(f"control.cancel({second!r})")
    eventually(lambda: not runs(others))
    deployment.stop_worker()
