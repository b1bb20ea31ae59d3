"""Webhooks on PostgreSQL, through a real server and real workers."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import requests
from django.db import connection, transaction
from standardwebhooks import Webhook as Verifier

from outbound.testing import Reply
from tests.relay.deployment import Gate, start_worker
from tests.relay.shell import Shell, sql
from tests.support.waiting import eventually

SECRET = "whsec_" + "abcd" * 8
TASKS = """
    import requests
    from jobs import job
    from relay import webhooks

    @job(name="billing.on_stripe")
    def on_stripe(id: str) -> None:
        requests.post("{url}/handled", webhooks.received(id).body, timeout=30)

    @job(name="billing.on_disabled")
    def on_disabled(id: str) -> None:
        requests.post("{url}/disabled", id, timeout=30)
"""


def subscribe(owner, url):
    from relay import webhooks

    endpoint = webhooks.subscribe(owner=owner, url=url)
    return endpoint.id, endpoint.secret


def publish(owner, count=1):
    from relay import webhooks

    return [webhooks.publish("invoice.paid", number, owner=owner).id for number in range(count)]


def in_thread(function):
    def run():
        try:
            function()
        finally:
            connection.close()

    return ThreadPoolExecutor(1).submit(run)


def forward_in_opposite_orders():
    from relay.models import Webhook
    from relay.webhooks.receiving import storing

    together = threading.Barrier(2)

    def store(keys):
        connection.ensure_connection()
        together.wait(30)
        storing.store([Webhook(source="plain", order_key=key, stored_body=b"") for key in keys])

    for each in [in_thread(lambda: store("abcdefgh")), in_thread(lambda: store("hgfedcba"))]:
        each.result()


def enable_while_publishing(url):
    from relay import webhooks

    webhooks.disable(id := subscribe("late", url)[0])
    with transaction.atomic():
        publish("late")
        enabling = in_thread(lambda: webhooks.enable(id, send_missed=True))
        eventually(lambda: enabling.done() or sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
    enabling.result()


def test_concurrent_transactions_neither_deadlock_nor_miss_a_message(site, postgres_url, upstream):
    site.configure(f"""
        upstreams.ci = {{ url = "{upstream.url}", relay.delivery.signing_secrets = ["{SECRET}"] }}
        webhooks.sources.plain = {{ verify = "none", forward.upstream = "ci" }}
        webhooks.endpoints.allow_networks = ["127.0.0.0/8"]
    """)
    shell = Shell(site)
    shell(enable_while_publishing, upstream.url)
    assert shell.states() == {"pending": 1}
    shell(forward_in_opposite_orders)
    assert shell.states() == {"pending": 17}


def test_a_wake_up_reaches_both_deliveries_and_messages(site, upstream):
    site.configure(f"""
        jobs = {{ poll_every = 600, sweep_every = 600, lease = 6000 }}
        upstreams.ci = {{ url = "{upstream.url}", relay = {{}} }}
        webhooks.endpoints.allow_networks = ["127.0.0.0/8"]
    """)
    upstream.script("*", Reply(200))
    start_worker(site)
    shell = Shell(site)
    shell(subscribe, "ana", upstream.url)
    for round in (1, 2):  # The first may be found by the poll with which a sender starts.
        shell.deliver("ci", "POST")
        shell.wait_for(delivered=2 * round - 1)
        shell(publish, "ana")
        shell.wait_for(delivered=2 * round)


def test_copies_that_arrive_at_once_are_handled_once_whatever_their_text(site, postgres_url, upstream):
    from tests.relay.test_webhooks_receiving import by_stripe

    site.add_app("billing", {"tasks.py": TASKS.format(url=upstream.url)})
    site.configure(f"""
        upstreams.ci = {{ url = "{upstream.url}", relay.delivery.signing_secrets = ["{SECRET}"] }}

        [webhooks.sources.stripe]
        verify = "stripe"
        secrets = ["{SECRET}"]
        job = "billing.on_stripe"
        forward = {{ upstream = "ci", path = "/forwarded" }}
        order_key = "{{data.object.id}}"
    """)
    upstream.script("*", Reply(200))
    worker, shell, web = start_worker(site), Shell(site), site.web()
    texts = ["in_1", "in_2", "\0", "\ud800", "{id}", "}{", "é" * 300, "x" * 230, " ", "%s", "x" * 300_000]
    bodies = [
        json.dumps({"id": f"{number} {text}", "type": text, "data": {"object": {"id": text}}})
        for number in range(3)
        for text in texts
    ]

    def send(body):
        headers = by_stripe(SECRET, body, int(time.time()), "") | {"X-Note": "é"}
        return requests.post(f"{web.url}/webhooks/stripe", body, headers=headers, timeout=30).status_code

    statuses = list(ThreadPoolExecutor(24).map(send, [body for body in bodies for _ in range(4)]))
    assert {
        body[:30] for at, body in enumerate(bodies) if statuses[4 * at : 4 * at + 4] != [200] * 4
    } == set()
    shell.wait_for(delivered=len(bodies))
    unfinished = "SELECT id FROM seawall_jobs_job WHERE state <> 'succeeded'"
    worker.wait_until(lambda: not shell(sql, unfinished))
    for path in ("/handled", "/forwarded"):
        assert sorted(call.body.decode() for call in upstream.calls(path)) == sorted(bodies)


def test_endpoints_keep_to_their_shares_and_a_killed_worker_loses_no_message(site, postgres_url, upstream):
    site.add_app("billing", {"tasks.py": TASKS.format(url=upstream.url)})
    site.configure("""
        jobs = { lease = 1, sweep_every = 0.2 }
        webhooks.endpoints = { allow_networks = ["127.0.0.0/8"], timeout = 90, job = "billing.on_disabled" }
    """)
    upstream.script("*", Reply(200))
    upstream.script("/hangs", gate := Gate())
    upstream.script("/gone", Reply(410))
    first, shell = start_worker(site), Shell(site)
    paths = ("/hangs", "/well", "/gone")
    made = {path: shell(subscribe, path, f"{upstream.url}{path}?token=hush") for path in paths}
    held = shell(publish, "/hangs", 10)
    eventually(lambda: len(upstream.calls("/hangs")) >= 4, 60)
    second = start_worker(site)
    shell(publish, "/well", 10)
    shell.wait_for(delivered=10, running=4, pending=6)

    first.kill()  # The second has no call of its own in flight, and still finds the share used up.
    held += shell(publish, "/hangs", 10)
    shell(publish, "/well", 10)
    shell(publish, "/gone")
    shell.wait_for(delivered=20, failed=1, running=4, pending=16)
    assert len(upstream.calls("/hangs")) == 4
    assert eventually(lambda: upstream.calls("/disabled"), 60)[0].body.decode() == made["/gone"][0]

    gate.set()
    shell(sql, "UPDATE seawall_relay_delivery SET lease_until = now() WHERE lease_until > now()")
    shell.wait_for(delivered=40, failed=1)
    calls = upstream.calls("/hangs")
    assert (len(calls), {call.headers["webhook-id"] for call in calls}) == (24, set(held))
    assert all(Verifier(made["/hangs"][1]).verify(call.body, dict(call.headers)) for call in calls)
    assert not any("hush" in worker.log or "Traceback" in worker.log for worker in (first, second))
