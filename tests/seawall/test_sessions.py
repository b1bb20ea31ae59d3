"""What one piece of work leaves in its database session, in a process of its own for each database."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seawall.sql.statements import Lasts, session_effect
from tests.support.peer import Peer

pytestmark = pytest.mark.xdist_group("sessions")

SETUP = """
from django.db import DatabaseError, connection, transaction
from django.db.backends.signals import connection_created
from seawall.sql import sessions

def run(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None

def set_up(connection, **_):
    run("SET lock_timeout = '7s'" if connection.vendor == "postgresql" else "PRAGMA cache_size = 77")
    set_ups.append(1)

set_ups = []
connection_created.connect(set_up)
connection.close()
"""
EFFECTS = {
    Lasts.STATEMENT: [
        'SELECT "temp", "set" FROM "weather" WHERE note = \'a; SET x\' -- ; RESET ALL',
        "UPDATE weather SET temp = 1;",
        "INSERT INTO temperatures (id) VALUES (%s)",
        "SELECT pg_advisory_xact_lock(1)",
        "SET CONSTRAINTS ALL IMMEDIATE",
        "DEALLOCATE seawall_0a; PREPARE seawall_0a AS SELECT 1",
    ],
    Lasts.TRANSACTION: ["SET LOCAL ROLE ana", "SELECT set_config('a.b', %s, TRUE)"],
    Lasts.SESSION: [
        "/* tenant */ set search_path TO acme",
        r"SELECT E'it\'s'; SET ROLE ana; SELECT 'a'",
        "SELECT 1 AS \"it's\"; LISTEN news; SELECT 'a'",
        "SELECT set_config('a.b', 'true', false)",
        "SELECT set_config('a.b', 'c', TRUE), set_config('a.b', 'c', %s)",
        "SELECT pg_catalog.pg_try_advisory_lock (1)",
        "SELECT 1 INTO TEMPORARY scratch",
        "DECLARE c CURSOR WITH HOLD FOR SELECT 1",
        "DO $$ BEGIN END $$",
        "ATTACH ':memory:' AS other",
    ],
}


@given(st.lists(st.sampled_from([(sql, it) for it, all_ in EFFECTS.items() for sql in all_]), min_size=1))
def test_statements_last_as_long_as_the_longest_of_them(chosen):
    assert session_effect("\n;".join(sql for sql, _ in chosen))[0] == max(lasts for _, lasts in chosen)


@pytest.mark.parametrize(("sql", "lasts"), [(sql, it) for it, all_ in EFFECTS.items() for sql in all_])
def test_a_statements_text_tells_how_long_its_effect_lasts(sql, lasts):
    assert session_effect(sql)[0] == lasts


@pytest.fixture(scope="module")
def peers(request, tmp_path_factory, redis_server, postgres_server):
    with (
        Peer(redis_server.url, database_url=postgres_server.create_database(), apps=["seawall"]) as postgres,
        Peer(
            redis_server.url, database_url=f"sqlite:///{tmp_path_factory.mktemp('sql')}/db", apps=["seawall"]
        ) as sqlite,
    ):
        postgres.ask(SETUP)
        sqlite.ask(SETUP)
        body = "BEGIN CREATE TEMP TABLE scratch (n int); END"
        postgres.ask(f"run('CREATE FUNCTION stage() RETURNS void LANGUAGE plpgsql AS $${body}$$')")
        yield {"postgres": postgres, "sqlite": sqlite}


TEMPORARY_TABLES = "SELECT count(*) FROM pg_class WHERE relname = 'scratch'"
POSTGRES = [
    ("run('CREATE TEMP TABLE scratch (n int)')", TEMPORARY_TABLES),
    ("run('SELECT stage()')", TEMPORARY_TABLES),
    ("connection.cursor().callproc('stage')", TEMPORARY_TABLES),
    ("run(__import__('psycopg').sql.SQL('SET search_path TO acme'))", "SHOW search_path"),
    ("run('SET ROLE pg_monitor')", "SELECT current_user"),
    ("run(\"SET TIME ZONE 'Asia/Tokyo'\")", "SHOW TimeZone"),
    ("run('RESET ALL')", "SHOW lock_timeout"),
    (
        "run('SELECT pg_advisory_lock(1)')",
        "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
    ),
    ("run('PREPARE mine AS SELECT 1')", "SELECT count(*) FROM pg_prepared_statements"),
    ("run('LISTEN news')", "SELECT count(*) FROM pg_listening_channels()"),
]
SQLITE = [
    ("run('CREATE TEMP TABLE scratch (n int)')", "SELECT count(*) FROM sqlite_temp_master"),
    (
        "connection.cursor().executescript('SELECT 1; CREATE TEMP TABLE scratch (n int)')",
        "SELECT count(*) FROM sqlite_temp_master",
    ),
    ("run('PRAGMA cache_size = 5')", "SELECT * FROM pragma_cache_size"),
    ("run(\"ATTACH ':memory:' AS other\")", "SELECT count(*) FROM pragma_database_list WHERE name = 'other'"),
]


@pytest.mark.parametrize(
    ("database", "work", "question"),
    [*(("postgres", *it) for it in POSTGRES), *(("sqlite", *it) for it in SQLITE)],
)
def test_the_next_work_gets_the_session_of_a_new_connection(peers, database, work, question):
    new, changed, after_reset, is_kept = peers[database].ask(
        f"""
        connection.close()
        new, driver = run({question!r}), connection.connection
        {work}
        changed = run({question!r})
        sessions.reset()
        new, changed, run({question!r}), connection.connection is driver
        """
    )
    assert changed != new == after_reset
    assert is_kept == (database == "postgres")


@pytest.mark.parametrize("database", ["postgres", "sqlite"])
def test_work_that_changed_nothing_is_not_reset_and_a_raw_transaction_is_rolled_back(peers, database):
    assert peers[database].ask(
        """
        run("CREATE TABLE notes (n int)")
        connection.close()
        set_ups.clear()
        for _ in range(3):
            with transaction.atomic():
                run("INSERT INTO notes (n) VALUES (abs(1))")
            sessions.reset()
        connected = len(set_ups)
        run("BEGIN")
        run("DELETE FROM notes")
        sessions.reset()
        [connected, run("SELECT count(*) FROM notes")]
        """
    ) == [1, 3]


def test_a_connection_goes_back_clean_to_djangos_pool(peers):
    assert peers["postgres"].ask(
        """
        connection.close()
        connection.settings_dict["CONN_MAX_AGE"] = 0
        connection.settings_dict["OPTIONS"]["pool"] = {"min_size": 1}
        connection.timezone_name = "Asia/Tokyo"
        try:
            run("SET search_path TO acme")
            sessions.reset()
            connection.close()
            seen = [run("SHOW search_path"), run("SHOW TimeZone")]
        finally:
            connection.close()
            connection.close_pool()
            connection.settings_dict["OPTIONS"].clear()
        seen
        """
    ) == ['"$user", public', "Asia/Tokyo"]
