"""Jobs with RabbitMQ as their broker, on PostgreSQL. pytest runs this file only when given its name."""

import os
import signal
import time

import pytest

from project import programs
from tests.jobs.deployment import deployed
from tests.jobs.faults import (
    FAULTS,
    assert_each_posts_once,
    count,
    hold,
    labels,
    load_fault_jobs,
    open_all_gates,
    pid_at,
    post_all,
    post_up_to_a_gate,
)
from tests.jobs.rabbitmq import RabbitServer
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(programs.INSTALL_TIMEOUT)

# By default a message may be held for 30 minutes, which is checked once a minute.
IMPATIENT = "-rabbit consumer_timeout 20000 -rabbit channel_tick_interval 500"


@pytest.fixture(scope="module")
def rabbit():
    with RabbitServer(IMPATIENT) as server:
        yield server


@pytest.fixture(scope="module")
def live(rabbit, postgres_server, migrated_postgres, tmp_path_factory):
    url = postgres_server.create_database(template=migrated_postgres)
    with deployed(tmp_path_factory.mktemp("rabbitmq"), url) as deployment:
        deployment.site.env["BROKER_URL"] = rabbit.url
        deployment.ask(f"plain.app.conf.update(CELERY_BROKER_URL={rabbit.url!r})")  # It has yet to connect.
        load_fault_jobs(deployment)
        deployment.worker().wait_for_log("Connected to amqp://")
        yield deployment


@pytest.fixture(autouse=True)
def _open_all_gates_afterwards(live):
    yield
    open_all_gates(live)


def test_jobs_run_after_their_commit_are_retried_and_are_delayed_beside_plain_tasks(live):
    live.ask("in_transaction(lambda: post.enqueue('undone').id, commit=False)")
    flaky = live.ask("flaky.enqueue().id")
    live.ask("plain.delay('plain').id")
    assert_each_posts_once(live, post_all(live, labels("now")), "now")
    assert_each_posts_once(live, post_all(live, labels("later"), delay=1), "later")
    live.wait_for("succeeded", flaky)
    assert live.outcomes(flaky) == ["failed", "failed", "succeeded"]
    assert (live.entries("undone"), live.entries("plain")) == ([], ["plain"])


def test_limits_batches_and_cancelling_work(live):
    jobs = post_all(live, labels("capped", 20), concurrency=1, limit_key="capped")
    last = live.ask(f"note.using(after_ended={jobs!r}).enqueue('last', 'last').id")
    live.wait_at("last")
    assert count(live, jobs, "succeeded") == 20
    assert live.ask(f"control.cancel({last!r})")
    live.wait_for("cancelled", last)


def test_the_most_urgent_job_starts_next_and_a_backlog_needs_few_messages(live, rabbit):
    live.worker()
    running = hold(live, "rank-a", "rank-b")
    ranks = ["low", "normal", "high", "urgent"]
    jobs = [job for rank in ranks for job in post_all(live, labels(f"rank-{rank}", 50), priority=rank)]
    for _ in range(3):
        live.wait_for_heartbeat(running[0])
    assert 1 <= rabbit.depth("celery") <= 6  # One for each priority, and any that `hold` left over.
    live.open("rank-a1")  # One child, so that they start one by one.
    live.wait_for("succeeded", *jobs)
    started = f"Job.objects.filter(id__in={jobs!r}).order_by('started_at').values_list('priority', flat=True)"
    assert live.ask(f"list({started})") == [2] * 50 + [1] * 50 + [0] * 50 + [-1] * 50


def test_a_child_and_then_the_worker_are_killed(live):
    jobs, hit = post_up_to_a_gate(live, "child")
    os.kill(pid_at(live, "child"), signal.SIGKILL)
    assert_each_posts_once(live, jobs, "child")
    assert live.outcomes(hit) == ["crashed", "succeeded"]

    jobs, hit = post_up_to_a_gate(live, "kill")
    live.worker().kill()
    live.worker()
    assert_each_posts_once(live, jobs, "kill")
    assert live.outcomes(hit) == ["crashed", "succeeded"]


@pytest.mark.parametrize("loss", ["purge", "delete"])
def test_the_queue_loses_its_messages(live, rabbit, loss):
    worker = live.worker()
    running = hold(live, f"{loss}-a", f"{loss}-b")
    jobs = post_all(live, labels(loss))
    eventually(lambda: rabbit.depth("celery"))
    with rabbit.connect() as connection:
        assert getattr(connection.default_channel, f"queue_{loss}")("celery") >= 1
    open_all_gates(live)
    assert_each_posts_once(live, jobs, loss)
    assert [live.outcomes(job) for job in running] == [["succeeded"]] * 2
    assert live.worker() is worker


def test_a_job_may_outlast_the_consumer_timeout(live):
    worker = live.worker()
    [running] = hold(live, "long")
    worker.wait_for_log("PRECONDITION_FAILED - delivery acknowledgement")
    assert_each_posts_once(live, post_all(live, labels("beside")), "beside")
    live.open("long1")
    live.wait_for("succeeded", running)
    assert live.outcomes(running) == ["succeeded"]
    assert live.worker() is worker


def test_enqueue_does_not_wait_while_rabbitmq_is_frozen_or_down(live, rabbit):
    worker = live.worker()
    [running] = hold(live, "away")
    names = labels("away")
    timed = f"[(time.monotonic(), {FAULTS}.post.enqueue(label).id, time.monotonic()) for label in %r]"
    timed = timed.replace("time.", "__import__('time').")
    try:
        rabbit.freeze()
        calls = live.ask(timed % names[:50])
        time.sleep(1.1)  # Now the publisher tries a new connection.
        calls += live.ask(timed % names[50:100])
        rabbit.kill()
        time.sleep(1.1)
        calls += live.ask(timed % names[100:])
    finally:
        rabbit.kill()
        rabbit.start()
    assert max(end - start for start, _, end in calls) < 2
    live.open("away1")
    assert_each_posts_once(live, [job for _, job, _ in calls], "away")
    assert live.outcomes(running) == ["succeeded"]
    assert live.worker() is worker


def test_a_shutdown_lets_a_running_job_finish(live):
    worker = live.worker()
    [running] = hold(live, "term")
    worker.send_signal(signal.SIGTERM)
    worker.wait_for_log("Warm shutdown")
    live.open("term1")
    assert worker.wait() == 0
    assert live.outcomes(running) == ["succeeded"]
