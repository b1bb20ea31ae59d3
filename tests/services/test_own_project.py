"""A stock Django project that has only `seawall` and `health`."""

import signal

import pytest

from tests.services.conftest import get, probe
from tests.support.servers import free_port
from tests.support.site import NO_CONTROL_SOCKET
from tests.support.waiting import eventually

FILES = {
    "own/__init__.py": "",
    "own/settings.py": """
        import dj_database_url
        SECRET_KEY = "for a test"
        ALLOWED_HOSTS = ["127.0.0.1"]
        INSTALLED_APPS = ["seawall", "health", "works"]
        DATABASES = {"default": dj_database_url.config()}
        ROOT_URLCONF = "own.urls"
        SEAWALL = {"server": {"drain_delay": 2}}
    """,
    "own/urls.py": """
        from django.urls import include, path
        urlpatterns = [path("health/", include("health.urls")), path("works/", include("works.urls"))]
    """,
    "own/asgi.py": """
        from django.core.asgi import get_asgi_application
        from seawall import lifecycle
        application = lifecycle.asgi(get_asgi_application())
    """,
    "own/wsgi.py": """
        from django.core.wsgi import get_wsgi_application
        from seawall import lifecycle
        application = lifecycle.wsgi(get_wsgi_application())
    """,
    "serve_once.py": """
        import os, time
        from wsgiref.util import setup_testing_defaults
        from own.wsgi import application
        setup_testing_defaults(environ := {"PATH_INFO": "/health/live"})
        application(environ, lambda *_: None)
        while f"{os.getpid()} last started" not in open("journal").read():
            time.sleep(0.02)
    """,
}
COMMANDS = [
    "uvicorn own.asgi:application --port {}",
    " ".join(["gunicorn own.wsgi --bind 127.0.0.1:{}", *NO_CONTROL_SOCKET]),
]


@pytest.fixture
def own(works):
    for name, text in FILES.items():
        works.site.write(name, text)
    works.site.env["DJANGO_SETTINGS_MODULE"] = "own.settings"
    return works.site


@pytest.mark.parametrize("deaf", [False, True])
def test_under_another_wsgi_server_an_async_loop_does_not_hold_up_the_exit(works, own, deaf):
    if deaf:
        works.set("deaf")
        own.write(
            "own/settings.py", FILES["own/settings.py"].replace('"drain_delay": 2', '"shutdown_timeout": 1')
        )
    server = own.start("own", "serve_once.py")
    assert server.wait() == int(deaf)
    assert ("any longer for the service works.listener" in server.log) == deaf
    assert works.pids("first stopped") == [server.pid]


def test_one_line_gives_it_warm_ups_services_and_the_drain(works, own):
    servers = []
    works.set("cold")
    for command in COMMANDS:
        port = free_port()
        servers.append(own.start("own", "-m", *command.format(port).split()))
        servers[-1].url = f"http://127.0.0.1:{port}"
    works.wait_for("warming", 2)
    eventually(lambda: [probe(server, "startup") for server in servers] == [503, 503], 60)
    works.clear("cold")
    eventually(lambda: [probe(server, "ready") for server in servers] == [200, 200], 60)

    for server in servers:
        server.send_signal(signal.SIGTERM)
        eventually(lambda server=server: probe(server, "ready") == 503)
        assert get(server, "/works/put/late").ok
    assert [server.wait() for server in servers] == [-signal.SIGTERM, 0]
    assert len(works.pids("stored late")) == len(works.pids("first stopped")) == 2
