"""The built-in checks. Only the database is critical: Seawall serves without the rest."""

import threading
from dataclasses import dataclass

from django.apps import apps
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.migrations.executor import MigrationExecutor
from health_check import Database, HealthCheck

from seawall.config import config
from seawall.health_checks import CheckFailed, check
from seawall.interfaces.hints import as_typed
from seawall.processes import presence
from seawall.processes.state import per_process
from seawall.redis import redis_client
from seawall.redis.backend import private_backend

# Set once all migrations are applied. Loading them is slow, and a running process's code does not change.
_migrated = per_process(threading.Event)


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


@dataclass
class Running(HealthCheck):
    role: str
    here: bool = False

    def run(self) -> None:  # type: ignore[override]
        if not presence.present(self.role, here=self.here):
            where = " on this host" if self.here else ""
            if self.role == "services":
                raise CheckFailed(f"No `seawall services` is running well{where}. Its log may say why.")
            raise CheckFailed(
                as_typed(f"No {self.role} is running{where}. Start `celery -A project {self.role}`.")
            )


def declare() -> None:
    check("database")(Database)
    check("migrations")(Migrations)
    if private_backend(config().redis) is not None:
        check("redis", critical=False)(Redis)
    if apps.is_installed("jobs"):
        check("workers", critical=False, good_for=5)(Running("worker"))
        check("beat", critical=False, good_for=5)(Running("beat"))
