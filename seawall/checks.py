from typing import Any

from django.core import checks
from django.db import connection

from seawall import packages
from seawall.config import config
from seawall.redis.backend import is_configured

checks.register(packages.names_do_not_clash)


@checks.register(checks.Tags.caches)
def redis_is_configured(**_: Any) -> list[checks.CheckMessage]:
    if is_configured(config().redis):
        return []
    return [
        checks.Warning(
            f"CACHES[{config().redis.alias!r}] is not a Redis cache, so processes share no cached "
            "values, invalidations, breakers or limits.",
            hint='Use a RedisCache backend there, or name another in SEAWALL["redis"]["alias"].',
            id="seawall.W001",
        )
    ]


@checks.register()
def database_library_is_recent(**_: Any) -> list[checks.CheckMessage]:
    driver: Any = getattr(connection, "Database", None)
    if connection.vendor == "sqlite" and driver.sqlite_version_info < (3, 35):
        message = f"SQLite {driver.sqlite_version} lacks RETURNING, which Seawall needs."
        return [checks.Error(message, hint="Use SQLite 3.35 or later, or PostgreSQL.", id="seawall.E001")]
    if connection.vendor == "postgresql" and not (hasattr(driver, "pq") and driver.pq.version() >= 170000):
        message = "With a libpq below 17, a deadline cannot interrupt a call to a frozen PostgreSQL."
        return [checks.Warning(message, hint='Install "psycopg[binary]>=3.2.3".', id="seawall.W002")]
    return []
