"""The cancellation inside real databases, in a process of its own for each."""

import pytest

from seawall.sql import statements
from tests.support.peer import Peer
from tests.support.servers import PostgresServer

SETUP = """
import random, threading, time
from contextlib import suppress
from django.db import connection, transaction
from seawall import Cancelled, cancellation
from seawall.cancellation.scopes import Scope

def counting(limit):
    numbers = f"SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {limit}"
    return f"WITH RECURSIVE n(i) AS ({numbers}) SELECT count(*) FROM n"

def run(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None

def count_to(limit):
    return run(counting(limit))

def outcome(work):
    try:
        return work()
    except Cancelled:
        return "cancelled"

def within(seconds, work):
    with cancellation.after(seconds):
        return outcome(work)
"""
APPS = ["django.contrib.contenttypes", "django.contrib.auth", "seawall"]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def database(request, tmp_path_factory, redis_server):
    url = f"sqlite:///{tmp_path_factory.mktemp('sql')}/db"
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_server").create_database()
    with Peer(redis_server.url, database_url=url, apps=APPS) as peer:
        peer.ask(SETUP)
        yield peer


def test_a_cancel_aimed_at_the_end_of_a_statement_never_hits_the_next(database):
    cancelled, finished = database.ask(
        """
        rng, aim, outcomes = random.Random(1), 0.002, []
        for _ in range(1000):
            outcomes.append(within(aim * rng.uniform(0.8, 1.2), lambda: count_to(4000)))
            aim *= 1.03 if outcomes[-1] == "cancelled" else 0.97  # Homes in on the closest race.
            assert count_to(2000) == 2000
        outcomes.count("cancelled"), outcomes.count(4000)
        """
    )
    assert cancelled + finished == 1000
    assert min(cancelled, finished) > 100


def test_a_cancel_that_comes_before_the_statement_has_begun_is_sent_again(database):
    assert "cancelled" == database.ask(  # noqa: SIM300
        """
        def late(execute, *arguments):
            time.sleep(0.2)
            return execute(*arguments)

        count_to(1)
        with connection.execute_wrapper(late):
            result = within(0.05, lambda: count_to(2_000_000_000))
        result
        """
    )


def test_an_unfinished_cursor_does_not_carry_the_cancel_to_later_work(database):
    assert database.ask(
        """
        def work():
            global kept
            kept = connection.cursor()
            kept.execute("SELECT 1 UNION ALL SELECT 2 UNION ALL SELECT 3")
            kept.fetchone()
            count_to(2_000_000_000)

        within(0.2, work), count_to(100_000)
        """
    ) == ["cancelled", 100_000]


def test_a_cursor_whose_statement_was_stopped_can_run_another(database):
    assert database.ask(
        """
        with Scope(), connection.cursor() as cursor:
            cursor.execute("SELECT 1")
            stopped = within(0.05, lambda: cursor.execute(counting(2_000_000_000)))
            cursor.execute("SELECT 2")
            row = cursor.fetchone()
        stopped, row
        """
    ) == ["cancelled", [2]]


@pytest.mark.parametrize("then", ["pass", "run('INSERT INTO half VALUES (2)')"])
def test_a_transaction_that_a_cancel_has_undone_is_not_taken_for_committed(database, then):
    assert database.ask(
        f"""
        run("DROP TABLE IF EXISTS half"), run("CREATE TABLE half (n bigint)")
        hooks = []
        with suppress(transaction.TransactionManagementError), transaction.atomic():
            run("INSERT INTO half VALUES (1)")
            transaction.on_commit(lambda: hooks.append("ran"))
            within(0.05, lambda: run("INSERT INTO half " + counting(2_000_000_000)))
            {then}
        hooks, run("SELECT count(*) FROM half")
        """
    ) == [[], 0]


def test_a_savepoint_keeps_a_stopped_read_from_undoing_the_transaction(database):
    assert database.ask(
        """
        with transaction.atomic():
            run("CREATE TABLE whole (n bigint)")
            stopped = within(0.05, transaction.atomic()(lambda: count_to(2_000_000_000)))
            run("INSERT INTO whole VALUES (1)")
        stopped, run("SELECT count(*) FROM whole")
        """
    ) == ["cancelled", 1]


def test_a_batch_outside_a_transaction_is_not_cut_after_its_first_rows_are_stored(database):
    assert database.ask(
        """
        def rows():
            yield [1]
            scope.cancel()
            time.sleep(0.02)
            yield [2]

        run("CREATE TABLE batch (n bigint)")
        with Scope() as scope, connection.cursor() as cursor:
            sql = f"INSERT INTO batch SELECT %s + ({counting(100_000)})"
            outcome(lambda: cursor.executemany(sql, rows()))
        run("SELECT count(*) FROM batch")
        """
    ) in (0, 2)


def test_a_shielded_statement_finishes_and_the_next_unshielded_one_never_starts(database):
    assert database.ask(
        """
        def work():
            with cancellation.shield():
                shielded = count_to(100_000)
            return shielded, outcome(lambda: count_to(1))

        within(0, work)
        """
    ) == [100_000, "cancelled"]


def test_other_engines_stop_between_statements(database):
    assert database.ask(
        """
        count_to(1)
        connection.vendor = "mysql"
        with Scope() as scope, connection.execute_wrapper(lambda run, *a: [scope.cancel(), run(*a)][1]):
            results = count_to(100_000), outcome(lambda: count_to(1))
        del connection.vendor
        results
        """
    ) == [100_000, "cancelled"]


def test_a_frozen_server_loses_its_connection_and_the_caller_is_freed(redis_server):
    with PostgresServer() as server, Peer(redis_server.url, database_url=server.url, apps=APPS) as peer:
        peer.ask(f"{SETUP}\ncount_to(1)")
        peer.ask("from seawall.sql import interruption; interruption.CANCEL_TIMEOUT = 0.3")
        server.freeze()
        assert peer.ask("within(0.05, lambda: count_to(1))") == "cancelled"
        server.thaw()
        assert peer.ask("connection.close_if_unusable_or_obsolete(); count_to(5)") == 5


@pytest.mark.parametrize(
    ("sql", "writes"),
    [
        (" /* hint */ (select 1) union (select 2)", False),
        ('-- note\nSELECT "update" FROM t FOR UPDATE', False),
        ("WITH a AS (SELECT 1) SELECT * FROM a", False),
        ("with gone as (delete from t returning *) select * from gone", True),
        ("insert into t values (1)", True),
        ("CALL charge()", True),
        ("""WITH a AS (SELECT replace("update", 'delete', ';') FROM t) SELECT * FROM a""", False),
        ("SET LOCAL jit = off; SELECT 1; -- done", False),
        ("SAVEPOINT a", False),
        ("BEGIN; UPDATE t SET a = 1; COMMIT", True),
        ("SELECT * INTO copy FROM t", True),
        ("EXPLAIN ANALYZE DELETE FROM t", True),
        (object(), True),
    ],
)
def test_a_statement_that_may_write_is_recognised(sql, writes):
    assert statements.may_write(sql) == writes
