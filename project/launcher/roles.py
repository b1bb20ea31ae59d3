"""The command lines of a site's Python processes. They hold no secrets, since any user can read them."""

import os
import socket
import sys
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import project
from project import config_copies
from project.launcher.child import Child
from project.launcher.invocation import program
from project.launcher.reloading import Plan
from project.ports import LOOPBACK
from seawall.config import config
from seawall.services import declarations

CELERY = [sys.executable, "-m", "celery", "--app=project", "--quiet"]


EXIT_MARGIN = 5  # Extra seconds for a process to exit after its own shutdown_timeout has passed.
# The access log costs a write for each request.
UVICORN = [
    sys.executable,
    "-m",
    "uvicorn",
    "project.asgi:application",
    "--http=inbound.uvicorn:Protocol",
    "--no-access-log",
]
_WEB_READY = "Uvicorn running on"
_WEB_NOISE = (_WEB_READY, "server process [", "Waiting for application", "Application s", "Shutting down")


def plan(copy: Path) -> Plan:
    """Return the plan for the configuration that this process has loaded. `copy` is a copy of its file."""
    apart = any(service.channel is None for service in declarations.services.values())
    return Plan(
        str(copy), apart and not config().services.in_web, config().server.shutdown_timeout + EXIT_MARGIN
    )


def site(plan: Plan, listener: socket.socket, flower_port: int) -> dict[str, Child]:
    """The processes that a reload replaces."""
    children = [web(listener, flower_port), *([services()] if plan.has_services else []), worker(), beat()]
    for child in children:
        child.env = {**(child.env or {}), config_copies.VARIABLE: plan.copy}
    return {child.name: child for child in children}


def web(listener: socket.socket, flower_port: int) -> Child:
    """The launcher owns the socket, so connections wait in its backlog while no web process accepts them."""
    command = [*UVICORN, f"--fd={listener.fileno()}"]
    env = {"SEAWALL_FLOWER_URL": f"http://{LOOPBACK}:{flower_port}"} | _environment()
    probe = partial(_responds, listener.getsockname()[1], "/health/startup")
    return Child("web", command, env, _WEB_READY, probe, _WEB_NOISE, descriptors=[listener.fileno()])


def worker() -> Child:
    command = [*CELERY, "worker", "--loglevel=INFO", "--without-mingle", "--task-events"]
    # Jobs mostly wait. With one process for each core, a few slow ones could hold them all.
    command.append(f"--concurrency={max(8, os.cpu_count() or 1)}")
    return Child("worker", command, _environment(), ready_text=" ready.")


def beat() -> Child:
    return Child("beat", [*CELERY, "beat", "--loglevel=INFO"], _environment(), ready_text="beat: Starting")


def services() -> Child:
    command = [sys.executable, "-m", "project", "services", "--skip-checks"]
    return Child("services", command, _environment(), ready_text="Running services: ")


def flower(port: int, login: str, worker: Child, copy: Path) -> Child:
    # A stray flowerconfig.py or FLOWER_ variable must not be able to turn the login off.
    command = [*CELERY, "flower", f"--address={LOOPBACK}", f"--port={port}", f"--conf={os.devnull}"]
    env = {name: value for name, value in _environment().items() if not name.startswith("FLOWER_")}
    env |= {"FLOWER_BASIC_AUTH": login, config_copies.VARIABLE: str(copy)}
    # It starts after the worker, because Flower inspects the workers only once, at start-up.
    return Child("flower", command, env, probe=partial(_responds, port, "/healthcheck"), after=worker)


def upstreams(port: int, site_port: int, endpoint_secret: str) -> Child:
    """The services that the sample shop calls, and its customer."""
    command = [sys.executable, "-m", "project.shop.upstreams", str(port), str(site_port)]
    env = _environment() | {"SHOP_ENDPOINT_SECRET": endpoint_secret}
    return Child("remote", command, env, ready_text="Listening")


def _environment() -> dict[str, str]:
    # From a checkout, Seawall is importable only because manage.py lies beside it.
    path = [str(Path(project.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "PYTHONUNBUFFERED": "1",
        "SEAWALL_COMMAND": program(),  # For the commands that the admin suggests.
        "CELERY_SKIP_CHECKS": "1",  # `up` has just run Django's system checks.
    }


def _responds(port: int, path: str) -> bool:
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=1)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
