"""One side of the comparison: a site in a temporary folder, with its own Redis, database and upstream."""

import os
import secrets
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

from redis import Redis

import project
from outbound.testing import Upstream
from project import redis_urls
from project.data_folder import DataFolder
from project.drill import traffic
from project.drill.common import journal
from project.drill.processes import Processes
from project.drill.recipes import Recipe
from project.launcher import redis_server
from project.launcher.child import Child
from project.ports import free_port

# Only the variables that Python needs are inherited. Others could point at the user's own services.
INHERITED = ("PATH", "HOME", "LANG", "LC_", "LD_LIBRARY_PATH", "DYLD_", "PYTHON")


@dataclass(frozen=True)
class Web:
    process: Child
    port: int
    prefix: str

    def request(self, path: str, **options: Any) -> traffic.DrillResponse:
        """Send a request. A path without a leading slash is relative to this side's URL prefix."""
        return traffic.request(self.port, path if path.startswith("/") else self.prefix + path, **options)


class Side:
    def __init__(self, recipe: Recipe, folder: Path, processes: Processes, upstream: Upstream) -> None:
        self.recipe = recipe
        self.upstream = upstream
        self.redis_socket = DataFolder(folder).redis_socket()
        self._folder = folder
        self._processes = processes
        self._database = folder / "mounted" / "db.sqlite3"
        self._env = self._environment()
        self._web: Web | None = None
        self._extras: list[Child] = []

    def set_up(self, redis: Path) -> None:
        (self._folder / "disk").mkdir()
        self._database.parent.symlink_to("disk")
        toml = files("project.drill.protected").joinpath("seawall.toml").read_text()
        (self._folder / "seawall.toml").write_text(toml.replace('"UPSTREAM"', f'"{self.upstream.url}"'))
        self._start(redis_server.on_socket(redis, self.redis_socket))
        self._start(Child("migrate", [sys.executable, "-m", "django", "migrate", "--run-syncdb"]))

    @property
    def web(self) -> Web:
        """The web process that drills share. One that a drill has ended is replaced."""
        if self._web is None or self._web.process.process is None:
            self._web = self._start_web()
        return self._web

    def second_web(self) -> Web:
        web = self._start_web()
        self._extras.append(web.process)
        return web

    def worker(self) -> Child:
        name = f"--hostname={secrets.token_hex(4)}@drill"
        return self._celery(" ready.", "worker", name, "--concurrency=2", "--without-mingle")

    def beat(self) -> Child:
        # Each beat gets its own schedule file, as it would on a separate machine.
        return self._celery("beat: Starting", "beat", f"--schedule=beat-{secrets.token_hex(4)}")

    def kill(self, child: Child) -> None:
        self._processes.kill(child)

    def clean_up(self) -> None:
        """Kill the extra processes that a drill started."""
        while self._extras:
            self.kill(self._extras.pop())

    def wipe_redis(self) -> None:
        with Redis(unix_socket_path=str(self.redis_socket), socket_timeout=10, protocol=2) as client:
            client.flushall()

    @contextmanager
    def database_gone(self) -> Iterator[None]:
        """No connection can be opened, as when a volume is unmounted or a server is down."""
        self._database.parent.unlink()
        try:
            yield
        finally:
            self._database.parent.symlink_to("disk")

    def journal_count(self, event: str) -> int:
        return journal.count(self._folder, event)

    def effects(self, kind: str) -> list[str]:
        with closing(sqlite3.connect(self._database, timeout=20)) as database:
            return [name for (name,) in database.execute("SELECT name FROM effect WHERE kind = ?", [kind])]

    def _start_web(self) -> Web:
        port = free_port()

        def is_ready() -> bool:
            time.sleep(0.1)
            return traffic.request(port, "/health/ready", timeout=5).ok

        process = self._start(Child("web", self.recipe.web(port), probe=is_ready))
        web = Web(process, port, self.recipe.prefix)
        web.request("other-page")  # The first request imports the views.
        return web

    def _celery(self, ready_text: str, role: str, *options: str) -> Child:
        command = [sys.executable, "-m", "celery", f"--app={self.recipe.celery_app}", role, "--loglevel=INFO"]
        self._extras.append(child := self._start(Child(role, [*command, *options], ready_text=ready_text)))
        return child

    def _start(self, child: Child) -> Child:
        return self._processes.start(replace(child, env=self._env, cwd=self._folder))

    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name.startswith(INHERITED)}
        others = [os.path.abspath(it) for it in inherited.get("PYTHONPATH", "").split(os.pathsep) if it]
        redis_url = redis_urls.socket_url(self.redis_socket)
        return inherited | {
            "PYTHONPATH": os.pathsep.join([str(Path(project.__file__).parents[1]), *others]),
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(self._folder),
            "no_proxy": "*",
            "CELERY_SKIP_CHECKS": "1",
            "DJANGO_SETTINGS_MODULE": self.recipe.settings,
            "DATABASE_URL": f"sqlite:///{quote(str(self._database))}",
            "REDIS_URL": redis_url,
            "BROKER_URL": redis_urls.broker_url(redis_url),
            "SECRET_KEY": secrets.token_hex(32),
            "UPSTREAM": self.upstream.url,
        }
