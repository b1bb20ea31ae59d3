"""A throw-away deployment that runs real processes.

site.configure('[upstreams.shop]\\nurl = "http://127.0.0.1:9000"')
site.add_app("billing", {"tasks.py": "...", "urls.py": "..."})
token = site.run("token", "create", "storefront").stdout.strip()
web, worker = site.web(), site.worker()
requests.get(f"{web.url}/billing/", timeout=10)
worker.kill()
"""

import json
import os
import subprocess
import sys
from textwrap import dedent

import gunicorn.config
import requests

from project import programs
from tests.support import preloaded
from tests.support.processes import Process
from tests.support.servers import CHECKOUT, TOOLS, RedisServer, free_port

NO_CONTROL_SOCKET = ["--no-control-socket"] if hasattr(gunicorn.config, "ControlSocketDisable") else []
SITE_VARIABLES = (
    "ALLOWED_HOSTS",
    "BROKER_URL",
    "CELERY_",
    "CSRF_TRUSTED_ORIGINS",
    "DATABASE_URL",
    "DEBUG",
    "DJANGO_",
    "FLOWER_",
    "REDIS_URL",
    "SEAWALL_",
    "SECRET_KEY",
)


def clean_environment():
    """This process's environment, less whatever would configure a site, with Redis on PATH."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(SITE_VARIABLES)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # Every process would compile every module again.
    redis_folder = programs.ensure(programs.REDIS, TOOLS).parent
    return env | {"PATH": f"{env['PATH']}{os.pathsep}{redis_folder}", "PYTHONUNBUFFERED": "1"}


class Site:
    """A context manager. Change `env`, the configuration and the apps before starting a process.

    It has a Redis of its own, `site.redis`, unless `redis=False`. Without a `database_url` it uses the
    SQLite file of its data folder, which is not yet migrated.
    """

    def __init__(self, folder, database_url=None, *, redis=True, show_logs=True):
        self.show_logs = show_logs
        self.folder = folder
        self.database_url = database_url
        self.redis = RedisServer() if redis else None
        self.processes = []
        self.env = clean_environment() | {"PYTHONPATH": str(CHECKOUT)}
        if database_url:
            self.env["DATABASE_URL"] = database_url
        if self.redis:
            self.env["REDIS_URL"] = self.redis.url
        self._toml = ""
        self._apps = []
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        if self.redis:
            self.redis.start()
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            process.kill()
        if self.redis:
            self.redis.close()
        for process in self.processes if self.show_logs else ():  # pytest shows this if the test failed.
            print(f"----- {process.log_file.name} -----\n{process.log[-20_000:]}")

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(text))
        return file

    def configure(self, toml):
        """Replace seawall.toml. Its `apps` key is written for you if you call `add_app`."""
        self._toml = dedent(toml)
        apps = f"apps = {json.dumps(self._apps)}\n" if self._apps else ""
        self.write("seawall.toml", apps + self._toml)

    def add_app(self, name, files):
        """Install an app made of `files`. If it has models, `run("migrate", "--run-syncdb")` next."""
        for file, text in ({"__init__.py": ""} | files).items():
            self.write(f"{name}/{file}", text)
        if name not in self._apps:
            self._apps.append(name)
        self.configure(self._toml)

    def run(self, *arguments, check=True, env=None, timeout=90, input=""):
        """Run a `seawall` command to its end, and return the `CompletedProcess`."""
        command = [sys.executable, CHECKOUT / "manage.py", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with preloaded.popen(
            command, cwd=self.folder, env=self.env | (env or {}), text=True, **pipes
        ) as process:
            try:
                output = process.communicate(input, timeout)
            finally:
                process.kill()
        result = subprocess.CompletedProcess(command, process.returncode, *output)
        assert not (check and result.returncode), f"seawall {arguments}:\n{result.stdout}{result.stderr}"
        return result

    def python(self, code, **options):
        """Run `code` with Django set up, and return what it printed."""
        return self.run("shell", "--no-imports", "--command", dedent(code), **options).stdout.strip()

    def start(self, name, *arguments, env=None, **options):
        """Start `python *arguments` in the site, and do not wait for it."""
        log_file = self.folder / f"{name}-{len(self.processes)}.log"
        command = [sys.executable, *map(str, arguments)]
        process = Process(command, log_file, cwd=self.folder, env=self.env | (env or {}), **options)
        self.processes.append(process)
        return process

    def web(self, *arguments, server="uvicorn", application="project.asgi", port=None, wait=True, env=None):
        """Start a web server, and wait until it has warmed up."""
        port = port or free_port()
        command = {
            "uvicorn": [f"{application}:application", "--port", port],
            "gunicorn": [
                "project.wsgi",
                "--bind",
                f"127.0.0.1:{port}",
                "--threads",
                8,
                *NO_CONTROL_SOCKET,
            ],
        }[server]
        process = self.start(server, "-m", server, *command, *arguments, env=env)
        process.port, process.url = port, f"http://127.0.0.1:{port}"
        if wait:
            process.wait_until(lambda: _has_started(process.url))
        return process

    def worker(self, *arguments, concurrency=2, wait=True, env=None):
        name = f"worker{len(self.processes)}@%h"
        options = ["--hostname", name, "--concurrency", concurrency, "--without-mingle", *arguments]
        return self._celery("worker", options, r"@\S+ ready\." if wait else None, env)

    def beat(self, *arguments, wait=True, env=None):
        return self._celery("beat", arguments, "beat: Starting" if wait else None, env)

    def up(self, *arguments, port=None, flower_port=None, wait=True, env=None):
        """Run `seawall up`. The process also has `flower_url`. Unset REDIS_URL for a private Redis."""
        port, flower_port = port or free_port(), flower_port or free_port()
        ports = ["--port", port, "--flower-port", flower_port]
        process = self.start("up", CHECKOUT / "manage.py", "up", *ports, *arguments, env=env)
        process.port, process.url = port, f"http://127.0.0.1:{port}"
        process.flower_url = f"http://127.0.0.1:{flower_port}"
        if wait:
            process.wait_for_log("Seawall is ready", timeout=100)
        return process

    def _celery(self, role, arguments, ready, env):
        process = self.start(
            role, "-m", "celery", "-A", "project", role, "--loglevel=INFO", *arguments, env=env
        )
        if ready:
            process.wait_for_log(ready)
        return process


def _has_started(url):
    try:
        return requests.get(f"{url}/health/startup", timeout=5).status_code != 503
    except requests.RequestException:
        return False
