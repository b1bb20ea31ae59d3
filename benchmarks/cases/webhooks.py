"""Receiving and sending webhooks on PostgreSQL with fsync, against a stock view and Celery with requests."""

import hmac
import importlib
import json
import os
import statistics
import subprocess
import tempfile
import time
import uuid

import requests

from benchmarks import servers
from benchmarks.job_tables import Worker, copy, idle_cpu
from benchmarks.measuring import LoadReport, Target, figure, medians
from benchmarks.upstream import SlowUpstream
from tests.support.servers import PostgresServer, free_port
from tests.support.waiting import eventually

ENDPOINTS, IDLE, SIGNED = 10_000, 100_000, 12_000
SECRET = "a secret"
CONFIGURATION = """
    upstreams.partner = {{ url = "{url}", relay = {{}} }}
    webhooks.endpoints.allow_networks = ["127.0.0.0/8"]
    webhooks.sources.github = {{ verify = "github", secrets = ["{secret}"], job = "bench.handle" }}
"""
FILES = {
    "tasks.py": """
        from jobs import job

        @job(name="bench.handle", queue="unserved")
        def handle(webhook_id: str) -> None: ...
    """,
    "models.py": """
        from django.db import models

        class Received(models.Model):
            provider_id = models.CharField(max_length=255, unique=True)
            body = models.BinaryField()
    """,
    "peer.py": """
        import hmac, os, time
        import requests
        from celery import Celery

        app = Celery("peer", broker=os.environ["REDIS_URL"], set_as_current=False)
        app.conf.update(task_default_queue="peer", task_ignore_result=True)
        session = requests.Session()
        session.trust_env = False
        session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=128))

        @app.task(name="handle", shared=False)
        def handle(id): ...

        @app.task(name="send", shared=False)
        def send(url, body):
            signature = hmac.new(b"secret", f"{time.time()}.{body}".encode(), "sha256").hexdigest()
            try:
                session.post(url, body, headers={"webhook-signature": signature}, timeout=15)
            except requests.RequestException:
                pass
    """,
    "urls.py": f"""
        import hmac
        from django.http import HttpResponse
        from django.urls import path
        from django.views.decorators.csrf import csrf_exempt
        from bench.models import Received
        from bench.peer import handle

        @csrf_exempt
        def stock(request):
            expected = "sha256=" + hmac.new({SECRET!r}.encode(), request.body, "sha256").hexdigest()
            if not hmac.compare_digest(expected, request.headers["X-Hub-Signature-256"]):
                return HttpResponse(status=401)
            row = Received.objects.create(provider_id=request.headers["X-GitHub-Delivery"], body=request.body)
            handle.apply_async([row.id], queue="unserved")
            return HttpResponse()

        urlpatterns = [path("stock", stock)]
    """,
}
WRK_SCRIPT = """
local requests, n = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    local id, signature, body = line:match("(%S+) (%S+) (.*)")
    requests[#requests + 1] = wrk.format("POST", nil, {
      ["X-GitHub-Delivery"] = id, ["X-Hub-Signature-256"] = signature, ["X-GitHub-Event"] = "push",
      ["Content-Type"] = "application/json"}, body)
  end
end
function request() n = n + 1; return requests[n] end
"""


def receiving(url):
    """Each request is another signed 2 KB webhook."""

    def measure():
        with tempfile.NamedTemporaryFile("w") as signed, tempfile.NamedTemporaryFile("w") as script:
            for _ in range(SIGNED):
                body = json.dumps({"id": (id := uuid.uuid4().hex), "text": os.urandom(1000).hex()})
                print(
                    id,
                    f"sha256={hmac.digest(SECRET.encode(), body.encode(), 'sha256').hex()}",
                    body,
                    file=signed,
                )
            print(WRK_SCRIPT, file=script, flush=True)
            signed.flush()
            command = ["wrk", "-t1", "-c32", "-d2s", f"--script={script.name}", url, "--", signed.name]
            return LoadReport(subprocess.check_output(command, text=True, timeout=60)).checked().rate

    return measure


def urls_for(upstream, name):
    """Of every twenty, one hangs and one refuses connections."""
    special = {0: f"{upstream.url}/hang", 10: f"http://127.0.0.1:{free_port()}/"}
    return [special.get(number % 20, f"{upstream.url}/{name}/{number}") for number in range(ENDPOINTS)]


def until_all_have_it(upstream, name, started):
    healthy = ENDPOINTS * 18 // 20
    eventually(lambda: len(upstream.arrivals(f"/{name}")) >= healthy, 300, every=1)
    return max(upstream.arrivals(f"/{name}")) - started


def fan_out(upstream, worker):
    from relay import deliver, webhooks

    for url in urls_for(upstream, "ours"):
        webhooks.subscribe(owner="all", url=url)
    worker.thaw()
    started = time.time()
    webhooks.publish("invoice.paid", {"text": "x" * 1000}, owner="all")
    published, sent = time.time() - started, []
    for number in range(8):
        time.sleep(0.7)
        sent.append(time.time())
        deliver("partner", "POST", f"/relayed/{number}")
    took = until_all_have_it(upstream, "ours", started)
    waits = [1000 * (arrived - at) for at, arrived in zip(sent, upstream.arrivals("/relayed"), strict=True)]
    return published, took, waits


def fan_out_by_celery(site, upstream):
    options = [
        "--pool=threads",
        "--concurrency=128",
        "--without-mingle",
        "--without-gossip",
        "--loglevel=WARNING",
    ]
    env = {"DJANGO_SETTINGS_MODULE": "", "PYTHONPATH": f"{site.env['PYTHONPATH']}:{site.folder}"}
    peer, worker = (
        importlib.import_module("bench.peer"),
        site.start("peer", "-m", "celery", "-A", "bench.peer", "worker", *options, env=env),
    )
    peer.send.delay(f"{upstream.url}/warm", "{}")
    eventually(lambda: upstream.arrivals("/warm"), 60)
    started = time.time()
    for url in urls_for(upstream, "theirs"):
        peer.send.delay(url, "x" * 1000)
    took = until_all_have_it(upstream, "theirs", started)
    worker.kill()
    return took


def run():
    with (
        PostgresServer("fsync=on") as postgres,
        servers.site_with(FILES, postgres.create_database()) as site,
    ):
        upstream = SlowUpstream(site)
        site.configure(CONFIGURATION.format(url=upstream.url, secret=SECRET))
        servers.enter(site)
        before = len(site.processes)
        urls = {f"stock, {name}": f"{url}/bench/stock" for name, url in servers.stock_servers(site).items()}
        urls["Seawall"] = f"{servers.uvicorn(site)}/webhooks/github"
        requests.post(urls["Seawall"], timeout=30)
        rates = medians({name: receiving(url) for name, url in urls.items()}, rounds=3)
        for process in site.processes[before:]:
            process.kill()
        yield from (figure(f"receiving, {name}", f"{rate:,.0f} a second") for name, rate in rates.items())
        yield Target(
            "against the best stock server", rates.pop("Seawall") / max(rates.values()), at_least=1.5
        )

        from relay import webhooks

        worker = Worker(site, postgres)
        time.sleep(8)
        idle = idle_cpu(worker)
        copy(webhooks.subscribe(owner="idle", url=upstream.url), IDLE, owner="'owner ' || n")
        with_endpoints = idle_cpu(worker)
        yield figure("CPU a second", f"{idle:.0f} ms idle, {with_endpoints:.0f} ms with {IDLE:,} endpoints")
        yield Target("  against idle", with_endpoints / idle, at_most=2)

        published, took, waits = fan_out(upstream, worker)
        worker.kill()
        theirs = fan_out_by_celery(site, upstream)
    yield figure(
        f"all the healthy of {ENDPOINTS:,} endpoints have it", f"Seawall {took:.1f} s, Celery {theirs:.1f} s"
    )
    yield Target("  times sooner", theirs / took, at_least=3)
    yield Target("  publish, s", published, at_most=1)
    yield figure("  a relay delivery meanwhile", f"median {statistics.median(waits):.0f} ms")
    yield Target("  at worst, ms", max(waits), at_most=250)
