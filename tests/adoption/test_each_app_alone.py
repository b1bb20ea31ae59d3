"""The wheel in a new `startproject` site, changed only by the lines that docs/how-to/adoption.md gives."""

import re
from textwrap import dedent

import pytest
import requests

from outbound.testing import Reply, Upstream
from tests.support import environments
from tests.support.docs import examples
from tests.support.processes import Process
from tests.support.servers import free_port
from tests.support.site import clean_environment
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(400)  # The first test of each Django installs it.

FIVE = {"cache_app", "outbound", "inbound", "jobs", "health"}
SCRIPT = """
import os, sys, django
os.environ["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
django.setup()
from django.core.management import call_command
from django.test import Client
call_command("check", fail_level="WARNING")
call_command("migrate", verbosity=0)
client = Client(headers={{"Host": "localhost"}})
{}
print(django.__version__, *sys.modules)
"""


class HostProject:
    def __init__(self, django, python, folder, redis_url):
        self.django, self.python, self.folder = django, python, folder
        self.env = clean_environment() | {"REDIS_URL": redis_url}
        self.env.pop("PYTHONPATH", None)
        self.processes = []
        self.run("-m", "django", "startproject", "mysite", ".")
        self.add("mysite/settings.py", 'INSTALLED_APPS += ["mysite"]')
        self.follow("Every app")

    def follow(self, section):
        for example in examples("adoption.md", "python", section):
            name, replaces = re.match(r"# ([\w/.]+)(, in place of its last line)?", example).groups()
            if replaces:
                lines = (self.folder / name).read_text().splitlines(keepends=True)
                (self.folder / name).write_text("".join(lines[:-1]))
            self.add(name, example)

    def add(self, name, text):
        with (self.folder / name).open("a") as file:
            file.write(f"\n{dedent(text)}\n")

    def run(self, *arguments):
        return environments.run(self.python, *arguments, cwd=self.folder, env=self.env)

    def apps_loaded_by(self, code=""):
        """Check and migrate the site, and run `code` in it."""
        version, *modules = self.run("-c", SCRIPT.format(dedent(code))).splitlines()[-1].split()
        assert version.startswith(f"{self.django}.")
        return FIVE & set(modules)

    def start(self, *arguments):
        command = [self.python, "-m", *map(str, arguments)]
        self.processes.append(Process(command, self.folder / "log", cwd=self.folder, env=self.env))
        return self.processes[-1]


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(f"django-{name}")) for name in ("5.2", "6")],
)
def environment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    return request.param, environments.install(environments.build_wheel(folder), folder, request.param)


@pytest.fixture
def host(environment, tmp_path, own_redis):
    host = HostProject(*environment, tmp_path, own_redis.url)
    yield host
    for process in host.processes:
        process.kill()
        print(process.log)


def test_the_caches_work_alone(host, own_redis):
    host.follow("Caching")
    host.add(
        "mysite/urls.py",
        """
        import uuid
        from django.http import HttpResponse
        from cache_app import output_cache
        urlpatterns += [path("page", output_cache(tags=["page"])(lambda request: HttpResponse(uuid.uuid4())))]
        """,
    )
    use = """
        from cache_app import data_cache
        assert [data_cache.get_or_set("key", lambda: n, ttl=300) for n in (1, 2)] == [1, 1]
        first = client.get("/page").content
        assert client.get("/page").content == first
        data_cache.invalidate("page")
        assert client.get("/page").content != first
    """
    assert host.apps_loaded_by(use) == {"cache_app"}
    assert any(b"key" in name for name in own_redis.client().keys("seawall:*"))


def test_outbound_works_alone(host):
    host.follow("Outbound")
    host.add(
        "mysite/urls.py",
        """
        from django.http import HttpResponse
        from outbound import session
        def ask(request, what):
            return HttpResponse(session("weather", retry={"delay": 0}).get(f"/{what}").text)
        urlpatterns += [path("<what>", ask)]
        """,
    )
    use = """
        assert client.get("/sky").content == b"clear"
        assert client.get("/broken").status_code == 502
    """
    with Upstream() as weather:
        weather.script("/sky", Reply(503), Reply(body="clear"))
        weather.script("/broken", Reply(reset=True))
        host.env["WEATHER_URL"] = weather.url
        assert host.apps_loaded_by(use) == {"outbound"}


def test_inbound_works_alone(host):
    host.follow("Inbound")
    host.add(
        "mysite/urls.py",
        """
        import uuid
        from django.db import connection
        from django.http import HttpResponse
        from django.views.decorators.csrf import csrf_exempt
        from inbound import concurrency_limit, deadline, idempotent

        @deadline(0.2)
        @concurrency_limit(permits=4, queue=8)
        def endless(request):
            numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n)"
            connection.cursor().execute(f"{numbers} SELECT count(*) FROM n")

        pay = csrf_exempt(idempotent(lambda request: HttpResponse(uuid.uuid4())))
        urlpatterns += [path("endless", endless), path("pay", pay)]
        """,
    )
    assert host.apps_loaded_by("import mysite.asgi") == {"inbound"}
    port = free_port()
    host.start("uvicorn", "mysite.asgi:application", "--port", port).wait_for_log("Uvicorn running")
    url = f"http://127.0.0.1:{port}"
    assert requests.get(f"{url}/endless", timeout=30).status_code == 504
    first, again = (requests.post(f"{url}/pay", headers={"Idempotency-Key": "7"}, timeout=30) for _ in "12")
    assert (again.status_code, again.text) == (200, first.text)


def test_jobs_work_alone(host):
    host.follow("Jobs")
    host.add(
        "mysite/tasks.py",
        """
        from pathlib import Path
        from jobs import Retry, current_job, job

        @job(name="mysite.second_try", retry_delay=0.1, atomic=True)
        def second_try(text: str) -> None:
            if current_job().attempt == 1:
                raise Retry()
            Path("done").write_text(text)
        """,
    )
    use = """
        from django.contrib.auth.models import User
        from mysite.tasks import second_try
        stored = second_try.enqueue("at last")
        client.force_login(User.objects.create(username="operator", is_staff=True, is_superuser=True))
        for page in ("", f"{stored.id}/change/"):
            assert b"mysite.second_try" in client.get(f"/admin/seawall_jobs/job/{page}").content
    """
    assert host.apps_loaded_by(use) == {"jobs"}
    worker = host.start("celery", "-A", "mysite", "worker", "--concurrency=1", "--without-mingle", "-lINFO")
    worker.wait_until((host.folder / "done").exists)
    eventually(lambda: (host.folder / "done").read_text() == "at last")


def test_health_works_alone(host):
    host.follow("Health")
    host.add(
        "mysite/health_checks.py",
        """
        from pathlib import Path
        from health import check
        check("file", timeout=30)(Path("well").exists)
        """,
    )
    host.add("mysite/settings.py", 'SEAWALL = {"health": {"timeout": 30}, "redis": {"timeout": 30}}')
    use = """
        assert client.get("/health/ready").status_code == 503
        open("well", "w").close()
        assert client.get("/health/ready").content.strip() == b"Healthy"
    """
    assert host.apps_loaded_by(use) == {"health"}


def test_the_dashboard_works_alone_on_a_custom_admin_site(host):
    host.follow("Dashboard")
    host.add(
        "mysite/urls.py",
        """
        import dashboard
        dashboard.register(site := admin.AdminSite("ours"))
        urlpatterns += [path("ours/", site.urls)]
    """,
    )
    use = """
        import re
        from django.contrib.auth.models import User
        client.force_login(User.objects.create(username="operator", is_staff=True, is_superuser=True))
        links = set(re.findall(r'href="(/\\w+/seawall[^".]*)"', client.get("/ours/").text))
        from dashboard import tokens
        from django.conf import settings
        scraper = {"Authorization": f"Bearer {tokens.create('prometheus', actor='test', metrics=True)}"}
        assert Client().get("/metrics", headers=scraper | {"Host": "localhost"}).status_code == 200
        assert not hasattr(settings, "REST_FRAMEWORK")
        assert links and all(it.startswith("/ours/") and client.get(it).status_code == 200 for it in links)
    """
    assert host.apps_loaded_by(use) == set()


def test_a_sites_own_apps_are_not_taken_for_seawalls_and_each_clash_is_named(host):
    own = ["cache_app", "inbound", "jobs", "outbound"]
    for name in own:
        (host.folder / name).mkdir()
        host.add(f"{name}/__init__.py", "")
    host.follow("Health")
    host.follow("Dashboard")
    host.add(
        "mysite/settings.py",
        f"""
        INSTALLED_APPS += {own}
        SILENCED_SYSTEM_CHECKS = ["seawall.W003"]
        """,
    )
    use = f"""
        from django.contrib.auth.models import User
        from django.core.checks import run_checks
        from seawall.health_checks import registered
        from seawall.testing import offline
        assert not {{"workers", "beat"}} & set(registered)
        assert [it.msg.split("`")[1] for it in run_checks() if it.id == "seawall.W003"] == {own}
        client.force_login(User.objects.create(username="operator", is_staff=True, is_superuser=True))
        with offline():
            assert client.get("/admin/").status_code == 200
    """
    host.apps_loaded_by(use)

    host.add("mysite/settings.py", 'INSTALLED_APPS += ["relay"]')
    with pytest.raises(AssertionError, match="`relay` needs Seawall's package `cache_app`, which .* hides"):
        host.run("manage.py", "check")


def test_the_relay_works_and_djangos_runner_runs_jobs_as_they_are_enqueued(host):
    for section in ("Caching", "Outbound", "Jobs", "Dashboard", "Relay"):
        host.follow(section)
    host.add(
        "mysite/settings.py", 'CACHES["default"]["BACKEND"] = "django.core.cache.backends.redis.RedisCache"'
    )
    use = """
        from dashboard import tokens
        from jobs.testing import drain
        from seawall.formatting import NO_WORKER
        from seawall.interfaces.hints import as_typed
        from seawall.redis import redis_client
        headers = {"Authorization": f"Bearer {tokens.create('storefront', actor='test')}"}
        assert client.get("/relay/weather/sky", headers=headers).content == b"clear"
        receipt = client.post("/relay/weather/sky", headers=headers)
        drain()
        assert client.get(receipt["Location"], headers=headers).json()["state"] == "delivered"
        assert redis_client().client.keys("seawall:cache:*")
        assert as_typed(NO_WORKER).endswith("with `celery -A mysite worker`.")
    """
    with Upstream() as weather:
        weather.script("/sky", Reply(body="clear"))
        host.env["WEATHER_URL"] = weather.url
        host.apps_loaded_by(use)
    host.add(
        "test_mine.py",
        """
        from django.test import TestCase
        from jobs import job
        from jobs.testing import eager
        from seawall.redis import redis_client
        from seawall.testing import OfflineMixin

        @job(name="mysite.double")
        def double(number: int) -> int:
            return 2 * number

        class Mine(OfflineMixin, TestCase):
            def test_it(self):
                with eager():
                    self.assertEqual(double.enqueue(2).result, 4)
                self.assertEqual(double.enqueue(2).state, "queued")
                self.assertIsNone(redis_client().client)
                self.assertRaisesRegex(AttributeError, "Use .enqueue", getattr, double, "delay")
    """,
    )
    assert "Found 1 test" in host.run("manage.py", "test", "test_mine")


def test_the_pytest_plugin_runs_a_users_tests_without_redis_or_a_worker(host, own_redis):
    for section in ("Caching", "Outbound", "Jobs"):
        host.follow(section)
    host.env["WEATHER_URL"] = "http://127.0.0.1:9"
    host.add("pytest.ini", "[pytest]\nDJANGO_SETTINGS_MODULE=mysite.settings\nusefixtures=seawall_offline")
    host.add("test_mine.py", *examples("testing.md", "python", "The pytest plugin"))
    host.add(
        "test_mine.py",
        """
        import pytest
        from cache_app import data_cache

        @pytest.mark.parametrize("number", [1, 2])
        def test_each_starts_with_an_empty_cache(number):
            assert data_cache.get_or_set("key", lambda: number) == data_cache.get("key") == number

        def test_a_committed_job_waits_for_drain(transactional_db):
            assert notify.enqueue(7).state == "queued"

        def test_retries_do_not_pause(seawall_upstream):
            weather = seawall_upstream("weather", total_timeout=1.4)
            weather.script("/sky", Reply(503), Reply(200))
            assert session("weather").get("/sky").ok
        """,
    )
    with own_redis.client() as redis:
        before = redis.info("stats")["total_connections_received"]
        assert "6 passed" in host.run("-m", "pytest")
        assert redis.info("stats")["total_connections_received"] == before
