"""The system checks that name a library which is allowed to install, but too old for a guarantee."""

import sqlite3

import psycopg
import pytest
import urllib3
from django.db.backends.postgresql.base import DatabaseWrapper as Postgres
from django.db.backends.sqlite3.base import DatabaseWrapper as Sqlite

from outbound.checks import decompression_is_bounded
from seawall import checks


def ids(check):
    return [message.id for message in check()]


@pytest.mark.parametrize(("version", "expected"), [((3, 34, 1), ["seawall.E001"]), ((3, 35, 0), [])])
def test_sqlite_needs_returning(monkeypatch, version, expected):
    monkeypatch.setattr(checks, "connection", Sqlite)
    monkeypatch.setattr(sqlite3.dbapi2, "sqlite_version_info", version)
    assert ids(checks.database_library_is_recent) == expected


@pytest.mark.parametrize(("version", "expected"), [(160009, ["seawall.W002"]), (170000, [])])
def test_libpq_needs_a_cancel_that_times_out(monkeypatch, version, expected):
    monkeypatch.setattr(checks, "connection", Postgres)
    monkeypatch.setattr(psycopg.pq, "version", lambda: version)
    assert ids(checks.database_library_is_recent) == expected


@pytest.mark.parametrize(("version", "expected"), [("2.5.0", ["seawall_outbound.W003"]), ("2.10.0", [])])
def test_urllib3_needs_to_bound_decompression(monkeypatch, version, expected):
    monkeypatch.setattr(urllib3, "__version__", version)
    assert ids(decompression_is_bounded) == expected
