"""How each side's processes are started."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from project.launcher import roles
from project.ports import LOOPBACK


@dataclass(frozen=True)
class Recipe:
    name: str
    prefix: str  # The URL prefix of its views.
    settings: str
    celery_app: str
    web: Callable[[int], list[str]]


def _gunicorn(port: int) -> list[str]:
    options = ["--config=python:project.drill.usual.gunicorn", f"--bind={LOOPBACK}:{port}"]
    return [sys.executable, "-m", "gunicorn", *options, "project.drill.usual.wsgi"]


def _uvicorn(port: int) -> list[str]:
    return [*roles.UVICORN, f"--host={LOOPBACK}", f"--port={port}", "--log-level=warning"]


USUAL = Recipe("usual", "/usual/", "project.drill.usual.settings", "project.drill.usual.celery", _gunicorn)
SEAWALL = Recipe("seawall", "/protected/", "project.settings", "project", _uvicorn)
