"""How real workers share out their calls."""

from collections import Counter

import requests

from jobs import control
from jobs.models import Job
from outbound.testing import Reply
from project.celery import app
from relay.models import Attempt, Delivery
from tests.relay.deployment import Gate, Gauge, keys, start_worker
from tests.relay.shell import Shell, column
from tests.support.servers import free_port
from tests.support.waiting import eventually

ORDINARY_JOB = """
    from jobs import job

    @job(name="chores.add")
    def add(a: int, b: int) -> int:
        return a + b
"""


def enqueue_addition():
    return control.enqueue("chores.add", {"a": 2, "b": 3}).id


def consume(queue):
    app.control.add_consumer(queue)


def attempt_starts(upstream):
    return sorted(moment.timestamp() for moment in column(Attempt, "started_at", delivery__upstream=upstream))


def test_one_worker_drains_at_the_default_cap_past_hung_upstreams_and_shows_it_in_flower(site, upstream):
    gauge, gate = Gauge(expected=4), Gate()
    upstream.script("/backlog", gauge)
    upstream.script("/hung", gate)
    upstream.script("/refused", Reply(400))
    upstream.script("*", Reply(200))
    hung = [f"hung{number}" for number in range(20)]
    site.add_app("chores", {"tasks.py": ORDINARY_JOB})
    site.configure(
        "\n".join(
            [
                f'upstreams.shop = {{ url = "{upstream.url}", relay = {{}} }}',
                f'upstreams.bulk = {{ url = "{upstream.url}", relay.delivery.queue = "bulk" }}',
                *(
                    f'upstreams.{name} = {{ url = "{upstream.url}", attempt_timeout = false, '
                    "total_timeout = 100, relay.delivery.concurrency = 30 }"
                    for name in hung
                ),
            ]
        )
    )
    port = free_port()
    worker, shell = start_worker(site, "--queues=celery"), Shell(site)
    flower = site.start(
        "flower", "-m", "celery", "-A", "project", "flower", f"--port={port}", "--basic-auth=a:b"
    )
    [elsewhere] = shell.deliver("bulk", "POST", "/bulk")
    backlog = shell.deliver("shop", "POST", "/backlog", count=100)

    shell.wait_for(delivered=100, pending=1)
    assert sorted(keys(upstream.calls())) == sorted(backlog)
    assert gauge.peak == 4

    def in_flower(id):
        try:
            tasks = requests.get(f"http://127.0.0.1:{port}/api/tasks", auth=("a", "b"), timeout=10).json()
        except (requests.ConnectionError, requests.Timeout):
            return None
        return (task := tasks.get(f"{id}.1")) and (task["name"], task["state"])

    seen = []  # Attempts show only once Flower has turned the worker's events on.
    flower.wait_until(lambda: seen.extend(shell.deliver("shop", "POST")) or any(map(in_flower, seen[-5:])))
    [accepted], [refused] = shell.deliver("shop", "POST"), shell.deliver("shop", "POST", "/refused")
    flower.wait_until(lambda: in_flower(accepted) == ("seawall.relay.deliver", "SUCCESS"))
    flower.wait_until(lambda: in_flower(refused) == ("seawall.relay.deliver", "FAILURE"))
    flower.kill()

    try:
        for name in hung:  # They ask for more calls than a sender makes at once.
            shell.deliver(name, "POST", "/hung", count=30)
        worker.wait_until(lambda: len(upstream.calls("/hung")) >= 512)
        for id in shell.deliver("shop", "POST", "/healthy", count=3):
            assert shell.ending(id) == ["delivered", "accepted"]
        job = shell(enqueue_addition)
        eventually(lambda: shell(column, Job, "state", id=job) == ["succeeded"], 60)
        assert 512 <= shell.states()["running"] < 512 + len(hung)
    finally:
        gate.set()

    assert shell.history(elsewhere) == ["pending"]
    shell(consume, "bulk")
    assert shell.ending(elsewhere) == ["delivered", "accepted"]


def test_concurrency_and_rate_hold_across_two_workers_and_both_take_part(site, postgres_url, upstream):
    upstream.script("/capped", gauge := Gauge(expected=5))
    upstream.script("*", Reply(200))
    site.configure(f"""
        upstreams.one = {{ url = "{upstream.url}", relay.delivery.queue = "one" }}
        upstreams.two = {{ url = "{upstream.url}", relay.delivery.queue = "two" }}
        upstreams.capped = {{ url = "{upstream.url}", relay.delivery.concurrency = 5 }}
        upstreams.paced = {{ url = "{upstream.url}", relay.delivery.rate = "10/500ms" }}
    """)
    for queue in ("one", "two"):
        start_worker(site, f"--queues=celery,{queue}")
    shell = Shell(site)
    ids = shell.deliver("one", "POST") + shell.deliver("two", "POST")
    shell.wait_for(delivered=2)  # So both senders are running.
    assert len(set(shell(column, Delivery, "sender"))) == 2

    ids += shell.deliver("capped", "POST", "/capped", count=150) + shell.deliver("paced", "POST", count=50)
    shell.wait_for(delivered=202)

    assert sorted(keys(upstream.calls())) == sorted(ids)
    assert gauge.peak == 5
    assert len(shares := Counter(shell(column, Delivery, "sender", upstream="capped"))) == 2
    assert min(shares.values()) >= 15
    starts = shell(attempt_starts, "paced")
    assert starts[-1] - starts[0] >= 1.5
    # Two periods, less one for a claim that a busy machine stalled between its count and its mark.
    assert min(later - start for start, later in zip(starts, starts[20:], strict=False)) >= 0.5
