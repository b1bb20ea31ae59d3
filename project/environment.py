"""Turns environment variables into settings. An empty variable counts as not set."""

import os
import re
from pathlib import Path
from typing import Any

import dj_database_url

from project.data_folder import DataFolder
from seawall.errors import ConfigError

YES = {"1", "true", "yes", "on"}
NO = {"", "0", "false", "no", "off"}


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def flag(name: str) -> bool:
    value = text(name).lower()
    if value not in YES | NO:
        raise ConfigError(f"{name} must be true or false, not {text(name)!r}.")
    return value in YES


def seconds(name: str) -> float:
    value = text(name).lower().removesuffix("s") or "0"
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        raise ConfigError(f"{name} must be a number of seconds, not {text(name)!r}.")
    return float(value)


def words(name: str) -> list[str]:
    return text(name).replace(",", " ").split()


def path(name: str, default: str) -> Path:
    return Path(text(name) or default).expanduser().absolute()


def database(data: DataFolder) -> dict[str, Any]:
    entry: dict[str, Any]
    if url := text("DATABASE_URL"):
        try:
            entry = dict(dj_database_url.parse(url))
        except ValueError:  # The error is dropped, because its message may quote the password.
            entry = {}
    else:
        entry = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(data.database())}

    if entry.get("ENGINE") == "django.db.backends.sqlite3":
        # A deferred transaction that meets another writer fails at once, whatever the timeout.
        options = {"transaction_mode": "IMMEDIATE", "timeout": 20, "init_command": "PRAGMA journal_mode=WAL"}
    elif entry.get("ENGINE") == "django.db.backends.postgresql":
        options = {"connect_timeout": 5}
    else:
        raise ConfigError(
            "DATABASE_URL must look like postgres://user:password@host:5432/name or sqlite:////path/to/file. "
            "Percent-encode any punctuation in the password."
        )
    options |= entry.get("OPTIONS", {})
    if str(options.pop("pgbouncer", "")).lower() in YES:
        # Server-side cursors outlive a transaction, and PgBouncer lends a connection for only one.
        entry["DISABLE_SERVER_SIDE_CURSORS"] = True
    # Requests run on a fixed pool of threads, so keeping a connection for each is bounded.
    keep_for = 0 if options.get("pool") else 600
    return entry | {"OPTIONS": options, "CONN_MAX_AGE": keep_for, "CONN_HEALTH_CHECKS": True}
