"""The command lines of a site's Python processes. They hold no secrets, since any user can read them."""

import os
import sys
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import project
from project.launcher.child import Child
from project.ports import LOOPBACK
from seawall.config import config
from seawall.services import declarations

CELERY = [sys.executable, "-m", "celery", "--app=project", "--quiet"]


def web(port: int, flower_port: int | None = None) -> Child:
    address = ["--host", LOOPBACK, "--port", str(port)]
    command = [sys.executable, "-m", "uvicorn", "project.asgi:application", *address]
    # The access log costs a write for each request.
    command += ["--no-access-log", "--log-level=warning"]
    env = {"SEAWALL_FLOWER_URL": f"http://{LOOPBACK}:{flower_port}"} if flower_port else {}
    return Child("web", command, env | _environment(), probe=partial(_responds, port, "/health/startup"))


def worker() -> Child:
    command = [*CELERY, "worker", "--loglevel=INFO", "--without-mingle", "--task-events"]
    # Jobs mostly wait. With one process for each core, a few slow ones could hold them all.
    command.append(f"--concurrency={max(8, os.cpu_count() or 1)}")
    return Child("worker", command, _environment(), ready_text=" ready.")


def beat() -> Child:
    return Child("beat", [*CELERY, "beat", "--loglevel=INFO"], _environment(), ready_text="beat: Starting")


def services() -> list[Child]:
    """The process for background services, or an empty list if the web process runs them all."""
    if config().services.in_web or all(it.channel is not None for it in declarations.services.values()):
        return []
    command = [sys.executable, "-c", "from project.cli import main; main()", "services", "--skip-checks"]
    return [Child("services", command, _environment(), ready_text="Running services: ")]


def flower(port: int, login: str, worker: Child) -> Child:
    # A stray flowerconfig.py or FLOWER_ variable must not be able to turn the login off.
    command = [*CELERY, "flower", f"--address={LOOPBACK}", f"--port={port}", f"--conf={os.devnull}"]
    env = {name: value for name, value in _environment().items() if not name.startswith("FLOWER_")}
    env["FLOWER_BASIC_AUTH"] = login
    # It starts after the worker, because Flower inspects the workers only once, at start-up.
    return Child("flower", command, env, probe=partial(_responds, port, "/healthcheck"), after=worker)


def upstreams(port: int) -> Child:
    """The services that the sample shop calls."""
    command = [sys.executable, "-m", "shop.upstreams", str(port)]
    return Child("remote", command, _environment(), ready_text="Listening")


def _environment() -> dict[str, str]:
    # From a checkout, Seawall is importable only because manage.py lies beside it.
    path = [str(Path(project.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "PYTHONUNBUFFERED": "1",
        "CELERY_SKIP_CHECKS": "1",  # `up` has just run Django's system checks.
    }


def _responds(port: int, path: str) -> bool:
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=1)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
