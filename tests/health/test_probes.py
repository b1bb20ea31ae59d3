import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import CommandError, call_command
from werkzeug.serving import make_server

from outbound.testing import Reply, Upstream
from seawall.models import Presence
from seawall.processes import presence
from tests.support.servers import PostgresServer, free_port
from tests.support.site import Site
from tests.support.waiting import eventually

# Without the jobs app there are no workers to miss, so the site can be Healthy.
STRICT_SETTINGS = """
    from project.settings import *

    INSTALLED_APPS = ["seawall", "inbound", "health", "django.contrib.auth", "django.contrib.contenttypes"]
    MIDDLEWARE = ["django.middleware.security.SecurityMiddleware"]
    ROOT_URLCONF = "health.urls"
    SECURE_SSL_REDIRECT = True
"""


def make_strict(site):
    site.write("strict.py", STRICT_SETTINGS)
    site.env |= {"DJANGO_SETTINGS_MODULE": "strict", "PYTHONPATH": f"{site.env['PYTHONPATH']}:{site.folder}"}


def probe(web, name="ready", **options):
    response = requests.get(f"{web.url}/health/{name}", timeout=20, allow_redirects=False, **options)
    return response.status_code, response.text


def becomes(web, status, word):
    eventually(lambda: probe(web) == (status, word), 30, every=0.1)


@pytest.fixture(scope="module")
def own_postgres():
    with PostgresServer() as server:
        yield server


@pytest.mark.xdist_group("health-postgres")
@pytest.mark.parametrize("server", ["uvicorn", "gunicorn"])
def test_the_probes_follow_the_database_and_redis_through_their_outages(server, own_postgres, tmp_path):
    with Site(tmp_path, own_postgres.start().create_database()) as site:
        make_strict(site)
        web = site.web(server=server)
        assert probe(web) == (503, "Unhealthy")
        site.run("migrate")
        becomes(web, 200, "Healthy")
        assert " migrate`." in web.log

        by_address = {"headers": {"Host": "10.1.2.3:8000"}}
        assert probe(web, "other", **by_address)[0] == 400
        assert probe(web, "other")[0] == 301
        for name in ("live", "live/", "startup", "ready/"):
            assert probe(web, name, **by_address)[0] == 200
        assert requests.head(f"{web.url}/health/live", timeout=20).headers["Cache-Control"] == "no-store"

        for break_it, restore_it in [
            (site.redis.freeze, site.redis.thaw),
            (site.redis.kill, site.redis.start),
        ]:
            break_it()
            becomes(web, 200, "Degraded")
            restore_it()
            becomes(web, 200, "Healthy")

        logged = len(web.log)
        own_postgres.stop()
        assert {probe(web) for _ in range(5)} == {(503, "Unhealthy")}
        assert probe(web, "live") == (200, "Healthy")
        assert web.log[logged:].count("The check database is Unhealthy") == 1
        own_postgres.start()
        becomes(web, 200, "Healthy")

        own_postgres.freeze()
        try:
            with ThreadPoolExecutor(8) as clients:
                assert set(clients.map(probe, [web] * 60)) == {(503, "Unhealthy")}
            assert "database is Unhealthy: No answer within 2 s." in web.log
            assert probe(web, "live") == (200, "Healthy")
            serving = [psutil.Process(web.pid), *web.children()]
            sockets = [one for process in serving for one in process.net_connections() if one.raddr]
            assert sum(one.raddr.port == own_postgres.port for one in sockets) <= 1
        finally:
            own_postgres.thaw()
        becomes(web, 200, "Healthy")


def test_with_redis_stopped_the_site_is_degraded_and_the_relay_still_reads_and_accepts(site):
    with Upstream() as upstream:
        upstream.script("/price", Reply(200, b"7"))
        site.configure(f'[upstreams.shop]\nurl = "{upstream.url}"\nrelay = {{ callers = ["ops"] }}')
        caller = requests.Session()
        caller.headers["Authorization"] = (
            f"Bearer {site.run('token', 'create', 'ops', '--operator').stdout.strip()}"
        )
        web = site.web()

        def redis():
            checks = caller.get(f"{web.url}/api/v1/health/", timeout=20).json()["checks"]
            return {one["status"] for one in checks if one["name"] in {"redis", "broker"}}

        eventually(lambda: redis() == {"Healthy"}, 30)
        site.redis.kill()
        assert redis() == {"Degraded"}
        becomes(web, 200, "Degraded")
        assert caller.get(f"{web.url}/relay/shop/price", timeout=20).text == "7"
        accepted = caller.post(f"{web.url}/relay/shop/orders", data=b"one", timeout=20)
        assert accepted.status_code == 202
        assert caller.get(web.url + accepted.headers["Location"], timeout=20).json()["state"] == "pending"
        site.redis.start()
        eventually(lambda: redis() == {"Healthy"}, 30)


def test_the_command_reports_each_check_and_waits_for_no_stuck_one_of_the_sites_apps(site):
    declaration = """
        import asyncio, time
        from health import check

        @check("blocked", timeout=0.2, critical=False)
        async def blocked():
            await asyncio.to_thread(time.sleep, 3600)

        @check("search", timeout=20)
        async def search():
            raise OSError("index missing")
    """
    site.configure("[health]\ntimeout = 20")
    site.add_app("shop_search", {"health_checks.py": declaration})
    result = site.run("health", "--json", check=False)
    report = json.loads(result.stdout)
    assert (result.returncode, report["status"]) == (1, "Unhealthy")
    assert {one["name"]: one["status"] for one in report["checks"]} == {
        "database": "Healthy",
        "migrations": "Healthy",
        "redis": "Healthy",
        "broker": "Healthy",
        "oldest_job": "Healthy",
        "breakers": "Healthy",
        "warm_up": "Healthy",
        "draining": "Healthy",
        "services": "Healthy",
        "workers": "Degraded",
        "beat": "Degraded",
        "search": "Unhealthy",
        "blocked": "Degraded",
    }


@pytest.fixture
def web():
    """This process's site, on a port."""
    server = make_server("127.0.0.1", 0, WSGIHandler())
    server.url = f"http://127.0.0.1:{server.port}"
    with ThreadPoolExecutor(1) as thread:
        thread.submit(server.serve_forever, poll_interval=0.02)
        yield server
        server.shutdown()


@pytest.mark.django_db(transaction=True)
def test_a_site_is_degraded_until_a_worker_and_beat_run(web, capsys, settings):
    settings.SEAWALL = {"health": {"timeout": 20}}
    settings.ALLOWED_HOSTS = ["127.0.0.1"]
    assert probe(web) == (200, "Degraded")
    call_command("health", "--url", f"127.0.0.1:{web.port}")
    assert capsys.readouterr().out.startswith("Degraded\n")
    presence.announce("worker")
    assert probe(web) == (200, "Degraded")
    presence.announce("beat")
    assert probe(web) == (200, "Healthy")


@pytest.mark.django_db(transaction=True)
def test_a_containers_check_asks_for_a_process_of_its_own_host(capsys, settings):
    settings.SEAWALL = {"health": {"timeout": 20}}
    presence.announce("beat")
    Presence.objects.update(host="elsewhere")
    presence.announce("worker")
    call_command("health", "--process", "Worker")
    assert capsys.readouterr().out.startswith("Healthy\n")
    presence.announce("worker", trouble="It has no broker.")
    call_command("health", "--process", "worker")
    said = capsys.readouterr().out
    assert said.startswith("Degraded\n")
    assert "is stalled. It has no broker." in said
    with pytest.raises(SystemExit, match="1"):
        call_command("health", "--process", "beat")
    assert "No beat is running on this host" in capsys.readouterr().out


def test_the_command_fails_where_no_probe_answers(capsys):
    with pytest.raises(SystemExit, match="1"):
        call_command("health", "--url", f"http://127.0.0.1:{free_port()}")
    assert "No answer (ConnectionError)" in capsys.readouterr().out
    with pytest.raises(CommandError, match="write an address such as"):
        call_command("health", "--url", "ftp://127.0.0.1")
