"""One process of each web server, all on the same site and the same middleware."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import django
import requests
from django.db import connection

from tests.support.servers import free_port
from tests.support.site import Site

# Django's own entries, and the project's settings without Seawall's middleware.
STOCK = {
    "stock_settings.py": """
        from project.settings import *
        MIDDLEWARE = [name for name in MIDDLEWARE if not name.startswith(("cache_app", "inbound", "seawall"))]
    """,
    "stock_asgi.py": """
        from django.core.asgi import get_asgi_application
        from django.conf import settings
        settings.DATABASES["default"]["CONN_MAX_AGE"] = 0  # As Django's manual says for ASGI.
        application = get_asgi_application()
    """,
    "stock_wsgi.py": """
        from django.core.wsgi import get_wsgi_application
        application = get_wsgi_application()
    """,
    "bare.py": """
        START = {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"1024")]}
        BODY = {"type": "http.response.body", "body": b"x" * 1024}

        async def application(scope, receive, send):
            if scope["type"] == "http":
                await send(START)
                await send(BODY)
    """,
}


@contextmanager
def site_with(files, database_url=None):
    """A migrated site whose app `bench` is made of `files`."""
    with tempfile.TemporaryDirectory() as folder, Site(Path(folder), database_url, show_logs=False) as site:
        site.add_app("bench", files)
        for name, text in STOCK.items():
            site.write(name, text)
        site.run("migrate", "--run-syncdb")
        yield site


def enter(site, settings="project.settings"):
    """Make this process one of the site's."""
    os.environ.update(site.env, DJANGO_SETTINGS_MODULE=settings)
    os.chdir(site.folder)
    sys.path.insert(0, str(site.folder))
    django.setup()


def use_database(url):
    """Switch this process to another database of the same PostgreSQL server."""
    connection.close()
    connection.settings_dict["NAME"] = url.rpartition("/")[2]


def uvicorn(site, application="project.asgi"):
    port = free_port()
    limits = ["--http=inbound.uvicorn:Protocol"] if application == "project.asgi" else []
    return _serve(
        site, port, "uvicorn", f"{application}:application", "--port", port, "--no-access-log", *limits
    )


def granian(site):
    port = free_port()
    return _serve(site, port, "granian", "--interface=asgi", "--port", port, "project.asgi:application")


def gunicorn(site, application="project.wsgi", *options):
    port = free_port()
    return _serve(site, port, "gunicorn", application, "--bind", f"127.0.0.1:{port}", *options)


def stock_servers(site):
    """Stock Django under each usual server, by name."""
    return {
        "gunicorn sync": gunicorn(site, "stock_wsgi"),
        "gunicorn gthread, 2 threads": gunicorn(site, "stock_wsgi", "--threads", 2),
        "gunicorn gthread, 8 threads": gunicorn(site, "stock_wsgi", "--threads", 8),
        "uvicorn": uvicorn(site, "stock_asgi"),
    }


def _serve(site, port, server, application, *options):
    env = {"DJANGO_SETTINGS_MODULE": "stock_settings"} if application.startswith("stock") else {}
    quiet = ["--no-control-socket"] if server == "gunicorn" else []
    process = site.start(server, "-m", server, application, *options, *quiet, env=env)
    url = f"http://127.0.0.1:{port}"

    def answers():
        try:
            return requests.get(f"{url}/bench/", timeout=10).status_code
        except requests.RequestException:
            return None

    process.wait_until(answers)
    return url
