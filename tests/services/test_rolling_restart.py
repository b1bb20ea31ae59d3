"""A deploy: two web processes behind HAProxy and two workers, replaced under steady load."""

import signal
import threading
import time
from collections import Counter

import psycopg
import pytest
import requests

from project import programs
from tests.services.conftest import probe
from tests.support.processes import Process
from tests.support.servers import HAPROXY, TOOLS, free_port
from tests.support.waiting import eventually

CLIENTS = 3
MAX_LOAD = 200

ORDERS = {
    "tasks.py": """
        from jobs import job
        from seawall import cancellation
        from seawall.models import AuditRecord

        @job(name="orders.ship", atomic=True)
        def ship(order: str) -> None:
            AuditRecord.objects.create(actor="orders", action="shipped", target=order)
            cancellation.sleep(0.1)
    """,
    "urls.py": """
        import os
        from django.http import HttpResponse
        from django.urls import path
        from django.views.decorators.csrf import csrf_exempt
        from orders.tasks import ship
        from seawall import cancellation

        @csrf_exempt
        def order(request, order):
            cancellation.sleep(0.15)
            ship.enqueue(order)
            return HttpResponse(os.getpid(), status=202)

        urlpatterns = [path("<order>", order)]
    """,
}

# Neither HAProxy nor the clients try anything twice, so no failure is hidden.
BALANCER = """
    defaults
        mode http
        retries 0
        timeout connect 10s
        timeout check 10s
        timeout client 60s
        timeout server 60s
    listen site
        bind 127.0.0.1:{0}
        balance roundrobin
        option httpchk GET /health/ready
        default-server check inter 300ms fall 1 rise 1
        server uvicorn 127.0.0.1:{1}
        server gunicorn 127.0.0.1:{2}
"""


class Load:
    def __init__(self, url):
        self.url = url
        self.accepted = {}  # Each order, and the process that took it.
        self.failures = []
        self.over = threading.Event()

    def order(self, client):
        give_up_at = time.monotonic() + MAX_LOAD
        with requests.Session() as session:
            for number in range(10_000):
                if self.over.is_set() or time.monotonic() > give_up_at or len(self.failures) > 20:
                    return
                order = f"{client}-{number}"
                try:
                    answer = session.post(f"{self.url}/orders/{order}", timeout=60)
                    answer.raise_for_status()
                    self.accepted[order] = int(answer.text)
                except requests.RequestException as error:
                    self.failures.append(repr(error))

    def reaches(self, web):
        return self.failures or {web.pid, *(it.pid for it in web.children())} & {
            *self.accepted.copy().values()
        }


@pytest.mark.timeout(300)
def test_no_request_fails_and_no_job_is_lost_as_each_process_is_restarted(site, postgres_url, clients):
    site.configure("server.drain_delay = 2\njobs.sweep_every = 0.5")
    site.add_app("orders", ORDERS)
    site.env["CELERY_SKIP_CHECKS"] = "1"
    port = free_port()
    ports = {"uvicorn": free_port(), "gunicorn": free_port()}

    def start(server):
        return site.web(server=server, port=ports[server], wait=False), site.worker(wait=False)

    def shipped():
        with psycopg.connect(postgres_url) as database:
            rows = database.execute("SELECT target FROM seawall_auditrecord WHERE action = 'shipped'")
            return Counter(order for (order,) in rows)

    pairs = {server: start(server) for server in ports}
    for web, worker in pairs.values():
        web.wait_until(lambda web=web: probe(web, "ready") == 200)
        worker.wait_for_log(r"@\S+ ready\.")
    settings = site.write("haproxy.cfg", BALANCER.format(port, *ports.values()))
    balancer = Process([programs.ensure(HAPROXY, TOOLS), "-db", "-f", settings], site.folder / "haproxy.log")
    site.processes.append(balancer)
    balancer.url = f"http://127.0.0.1:{port}"
    balancer.wait_until(lambda: probe(balancer, "ready") == 200)

    load = Load(balancer.url)
    running = [clients.submit(load.order, client) for client in range(CLIENTS)]

    def at_work(web, worker):
        web.wait_until(lambda: load.reaches(web))
        assert load.failures == []
        worker.wait_for_log(r"orders\.ship.* succeeded")

    try:
        for server, (web, worker) in pairs.items():
            at_work(web, worker)
            web.send_signal(signal.SIGTERM)
            assert worker.stop() == 0
            assert web.wait() in (0, -signal.SIGTERM)
            at_work(*start(server))
    finally:
        load.over.set()
    for client in running:
        client.result()

    assert load.failures == []
    assert len(set(load.accepted.values())) == 4
    eventually(lambda: shipped().keys() >= load.accepted.keys(), 60, every=0.1)
    assert shipped() == dict.fromkeys(load.accepted, 1)
    print(f"{len(load.accepted)} orders")


def test_a_server_that_ignores_the_drain_delay_is_named(site):
    site.configure("server.drain_delay = 2")
    arguments = ["--interface=asgi", "--port", free_port(), "project.asgi:application"]
    site.start("granian", "-m", "granian", *arguments).wait_for_log("ignore server.drain_delay")
