"""The built-in checks. Only the database is critical: Seawall serves without the rest."""

import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections
from django.db.migrations.executor import MigrationExecutor
from health_check import Database, HealthCheck
from health_check.exceptions import ServiceWarning

from seawall import Cancelled, cancellation, packages
from seawall.config import config
from seawall.health_checks import CheckFailed, check
from seawall.interfaces.hints import as_typed
from seawall.processes import configurations, presence
from seawall.processes.state import per_process
from seawall.redis import RedisDown, pubsub, redis_client
from seawall.redis.backend import private_backend
from seawall.redis.subscriptions import FORBIDDEN

# Set once all migrations are applied. Loading them is slow, and a running process's code does not change.
_migrated = per_process(threading.Event)
_writable_until: per_process[dict[str, float]] = per_process(dict)
WRITE_EVERY = 5.0


@dataclass
class WritableDatabase(Database):
    """A database with a full disk still answers reads, so this also writes now and then."""

    def run(self) -> None:  # type: ignore[override]
        super().run()  # type: ignore[no-untyped-call]
        if time.monotonic() >= _writable_until().get("at", 0):
            # The check passes if the write only waits for a lock, or if its table is not migrated yet.
            with suppress(Cancelled), cancellation.after(config().health.timeout / 4):
                _try_write()
            _writable_until()["at"] = time.monotonic() + WRITE_EVERY


def _try_write() -> None:
    try:
        presence.announce("probe")
    except DatabaseError as error:
        cause = str(error).partition("\n")[0]
        if re.search("disk|space|file|read-?only", cause):
            raise CheckFailed(f"It cannot be written to: {cause}. Is its disk full?") from error


@dataclass
class Migrations(HealthCheck):
    def run(self) -> None:  # type: ignore[override]
        if _migrated().is_set():
            return
        executor = MigrationExecutor(connections[DEFAULT_DB_ALIAS])
        if plan := executor.migration_plan(executor.loader.graph.leaf_nodes()):
            raise CheckFailed(as_typed(f"{len(plan)} to apply, from {plan[0][0]} on. Run `seawall migrate`."))
        _migrated().set()


@dataclass
class Redis(HealthCheck):
    """Pings through the client that requests use, so it sees the same failures and has the same timeout."""

    def run(self) -> None:  # type: ignore[override]
        redis_client().call(lambda client: client.ping())
        pubsub().wait_for_first_try()
        if pubsub().forbidden:
            raise CheckFailed(FORBIDDEN)


@dataclass
class Running(HealthCheck):
    role: str
    here: bool = False

    def run(self) -> None:  # type: ignore[override]
        if not (running := presence.present(self.role, here=self.here)):
            where = " on this host" if self.here else ""
            with suppress(RedisDown):
                if not self.here and any(each.role == self.role for each in configurations.running()):
                    raise CheckFailed(
                        f"A {self.role} is running, but has written no heartbeat to the database."
                    )
            if self.role == "services":
                raise CheckFailed(f"No `seawall services` is running well{where}. Its log may say why.")
            raise CheckFailed(
                as_typed(f"No {self.role} is running{where}. Start `celery -A project {self.role}`.")
            )
        # Only a warning, because restarting a process for its broker's outage would stop its running jobs.
        if troubled := sorted((each.host, each.pid, each.trouble) for each in running if each.trouble):
            host, pid, trouble = troubled[0]
            others = f" {len(troubled) - 1} more cannot work either." if len(troubled) > 1 else ""
            said = f"The {self.role} on {host}, process {pid}, is stalled. {trouble}{others}"
            raise ServiceWarning(said)  # type: ignore[no-untyped-call]


def declare() -> None:
    check("database")(WritableDatabase)
    check("migrations")(Migrations)
    if private_backend(config().redis) is not None:
        check("redis", critical=False)(Redis)
    if packages.is_installed("jobs"):
        check("workers", critical=False, good_for=5)(Running("worker"))
        check("beat", critical=False, good_for=5)(Running("beat"))
