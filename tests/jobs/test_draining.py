"""What gets its turn, and when, while real workers drain a queue through Redis, on PostgreSQL."""

from collections import Counter

import pytest

from tests.jobs.deployment import OBSERVED, deployed
from tests.support.databases import migrated_copy
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("draining")

PROCESSES = 4


@pytest.fixture(scope="module")
def deployment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("draining")
    with deployed(folder / "site", migrated_copy(request, "postgres", folder), settings="") as deployment:
        yield deployment


@pytest.fixture
def live(deployment):
    """It has the default settings."""
    deployment.worker("--include=ledger.observed", concurrency=PROCESSES)
    yield deployment
    deployment.ask("Job.objects.filter(state__in=['queued', 'blocked']).update(state='cancelled')")
    eventually(lambda: not deployment.ask("Job.objects.filter(state__in=['queued', 'running']).exists()"))


def naps(live, count, seconds, **options):
    live.ask(f"len({OBSERVED}.nap.using(**{options!r}).enqueue_many([{seconds}] * {count}))")


def test_a_long_limited_backlog_keeps_its_limit_full_and_delays_no_other_job(live):
    naps(live, 2500, 0.1, concurrency=2, limit_key="long")  # More than one statement blocks.
    other = live.ask("note.enqueue('other').id")
    live.wait_for("succeeded", other)
    done = "Job.objects.filter(limit_key='long', state='succeeded')"
    assert live.ask(f"{done}.count()") < 100

    eventually(lambda: live.ask(f"{done}.count()") >= 60, timeout=40, every=0.2)
    times = f"{done}.order_by('started_at').values_list('started_at', 'finished_at')"
    runs = live.ask(f"[[moment.timestamp() for moment in run] for run in {times}]")
    at_once = Counter(sum(start <= moment < end for start, end in runs) for moment, _ in runs)
    assert max(at_once) == 2
    assert at_once[2] > len(runs) / 2  # Most start beside another. In a stall, each would start alone.
    assert live.ask("Job.objects.filter(limit_key='long', state='queued').count()") <= 2


def test_no_job_waits_behind_long_ones_while_a_process_is_free(live):
    calls = [("long", f"long{number}") for number in range(PROCESSES - 1)] + [("short", "")] * 100
    jobs = live.ask(f"[row.id for row in note.enqueue_many({calls!r})]")  # One message for all of them.
    long, short = jobs[: PROCESSES - 1], jobs[PROCESSES - 1 :]
    live.wait_for("succeeded", *short)
    live.wait_for("running", *long)
    for _, gate in calls[: PROCESSES - 1]:
        live.open(gate)


@pytest.mark.parametrize(
    "options",
    [{}, {"priority": "urgent"}, {"priority": "urgent", "concurrency": 50, "limit_key": "urgent"}],
    ids=["normal", "urgent", "limited"],
)
def test_plain_tasks_get_their_turn_during_a_backlog_of_jobs(live, options, request):
    label = request.node.callspec.id
    naps(live, 2000, 0.05, **options)
    if "concurrency" in options:  # As when the limit has been reached, so that each job promotes the next.
        live.ask("Job.objects.filter(state='queued').update(state='blocked')")
    live.ask(f"[{OBSERVED}.count_backlog.delay({label!r}).id for _ in range(10)]")
    eventually(lambda: len(live.entries(label)) == 10, timeout=60, every=0.1)
    assert min(int(entry.split()[1]) for entry in live.entries(label)) > 1000


def test_urgent_jobs_do_not_wait_for_a_backlog_of_plain_tasks(live):
    live.ask(f"len([{OBSERVED}.plain_nap.delay(0.2, 'backlog') for _ in range(400)])")
    naps(live, 40, 0.05, priority="urgent", concurrency=1, limit_key="ahead")
    waiting = "Job.objects.filter(limit_key='ahead').exclude(state='succeeded').exists()"
    eventually(lambda: not live.ask(waiting), timeout=40, every=0.1)
    assert len(live.entries("backlog")) < 300
    live.ask("plain.app.control.purge()")


def test_celerys_signals_fire_for_each_attempt_with_the_jobs_task_as_sender(live):
    live.wait_for("succeeded", live.ask("flaky.enqueue().id"))
    live.wait_for("failed", *live.ask("refuse.enqueue().id, crash.enqueue('signals').id"))

    def sent(job):
        lines = map(str.split, (live.site.folder / "signals").read_text().splitlines())
        return Counter(signal.removeprefix("task_") for name, signal in lines if name == f"seawall.{job}")

    expected = {
        "ledger.flaky": {"prerun": 3, "retry": 2, "success": 1, "postrun": 3},
        "ledger.refuse": {"prerun": 1, "failure": 1, "postrun": 1},
        "ledger.crash": {"prerun": 3, "failure": 3},  # A plain task that is killed has no postrun either.
    }
    eventually(lambda: {job: sent(job) for job in expected} == expected)


def test_a_prefork_child_cannot_use_multiprocessing_but_can_use_billiard_subprocess_and_threads(live):
    ways = ["multiprocessing", "futures", "billiard", "subprocess", "threads"]
    jobs = live.ask(f"[row.id for row in {OBSERVED}.fan_out.enqueue_many({ways!r})]")
    live.wait_for("succeeded", *jobs[2:])
    live.wait_for("failed", *jobs[:2])
    assert all("daemonic processes are not allowed" in live.job(job)["error"] for job in jobs[:2])


def test_queues_take_turns_and_a_wake_up_is_sent_again_while_every_process_is_busy(deployment):
    live = deployment
    live.stop_worker()
    live.worker("--include=ledger.observed", "--queues=celery,mail", concurrency=1)
    naps(live, 1000, 0.25)
    live.wait_for("succeeded", live.ask("note.using(queue='mail', priority='low').enqueue('turn').id"))

    blocker = live.ask("note.using(priority='urgent').enqueue('blocker', 'busy').id")
    live.wait_at("busy")
    urgent = live.ask("note.using(queue='mail', priority='urgent').enqueue('turn').id")
    with live.site.redis.client() as redis:
        redis.flushall()
        eventually(lambda: redis.llen("mail"))  # This is the list of the highest priority.
    live.open("busy")
    live.wait_for("succeeded", blocker, urgent)
    assert live.ask("Job.objects.filter(state='queued').update(state='cancelled')") > 800
    live.stop_worker()


def test_a_projects_time_limit_is_for_plain_tasks_and_each_job_counts_towards_replacing_a_child(deployment):
    live = deployment
    live.stop_worker()
    limits = ["--time-limit=0.5", "--soft-time-limit=0.3", "--max-tasks-per-child=2"]
    worker = live.worker("--include=ledger.observed", *limits, concurrency=1)
    jobs = live.ask(f"[row.id for row in {OBSERVED}.nap.enqueue_many([1, 0, 0, 0, 0, 0])]")
    live.wait_for("succeeded", *jobs)
    assert live.outcomes(jobs[0]) == ["succeeded"]
    assert max(Counter(live.job(job)["stored_result"] for job in jobs).values()) <= 2  # By process id.
    live.ask(f"{OBSERVED}.plain_nap.delay(30).id")
    worker.wait_for_log("SoftTimeLimitExceeded")
    live.stop_worker()
