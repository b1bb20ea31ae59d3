"""SQLite's writers take turns, across the threads of real processes."""

import sqlite3
from contextlib import ExitStack, closing

import pytest

from seawall.sql import statements
from tests.support.peer import Peer
from tests.support.waiting import eventually

APPS = ["django.contrib.contenttypes", "django.contrib.auth", "seawall"]
SETUP = """
import linecache, os, sys, threading, time
from django.db import OperationalError, connection, transaction
from seawall import Cancelled, cancellation
from tests.support.waiting import eventually

connection.settings_dict["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 20}
threads = []

def run(sql, *params):
    with connection.cursor() as cursor:
        return cursor.execute(sql, params).fetchall()

def insert(name):
    run("INSERT INTO log VALUES (%s)", name)

def insert_atomically(name):
    with transaction.atomic():
        insert(name)

def insert_many(name):
    connection.cursor().executemany("INSERT INTO log VALUES (%s)", [[name]])

def outcome(write, name):
    try:
        write(name)
    except (Cancelled, OperationalError) as error:
        return "cancelled" if isinstance(error, Cancelled) else str(error)
    return "written"

def start(write, name, waits_in=("waiter.acquire(", "time.sleep(")):
    '''Returns once the thread has been refused the lock, or is queued behind one that has.'''
    threads.append(thread := threading.Thread(target=write, args=[name]))
    thread.start()
    eventually(lambda: any(call in current_line(thread) for call in waits_in), every=0.001)

def current_line(thread):
    frame = sys._current_frames()[thread.ident]
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)

def finish():
    for thread in threads:
        thread.join()
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "db"


@pytest.fixture
def rival(file):
    """A connection that does not queue, and has the write lock."""
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode=WAL; CREATE TABLE log (name UNIQUE); BEGIN IMMEDIATE")
        yield connection


@pytest.fixture
def process(file, redis_server):
    with ExitStack() as stack:

        def start():
            peer = stack.enter_context(Peer(redis_server.url, database_url=f"sqlite:///{file}", apps=APPS))
            peer.ask(SETUP)
            return peer

        yield start


def written(rival):
    return [name for (name,) in rival.execute("SELECT name FROM log ORDER BY rowid")]


def test_threads_write_in_order_of_arrival_and_another_process_does_not_wait_for_them_all(rival, process):
    web, worker = process(), process()
    for peer in (web, worker):  # A busy machine must not make a process look frozen.
        peer.ask("from seawall.sql import tickets; tickets.EXPIRES_AFTER_NS *= 100")
    web.ask("for n in range(32): start([insert, insert_atomically, insert_many][n % 3], n)")
    worker.ask("start(insert_atomically, 'worker')")
    rival.rollback()
    web.ask("finish()")
    worker.ask("finish()")
    assert written(rival) == [0, "worker", *range(1, 32)]


def test_a_wait_ends_at_the_connections_timeout_and_reads_do_not_wait(rival, process):
    peer = process()
    peer.ask("run('PRAGMA busy_timeout = 200')")
    attempts = """
        results = []
        for write in (insert, insert_atomically, insert_many):
            began = time.monotonic()
            results.append([outcome(write, 'late'), 0.19 < time.monotonic() - began < 10])
        results
    """
    assert peer.ask(attempts) == [["database is locked", True]] * 3
    peer.ask("start(insert, 'first')")
    assert peer.ask(attempts) == [["database is locked", True]] * 3
    assert peer.ask("run('SELECT count(*) FROM log'), run('PRAGMA busy_timeout')") == [[[0]], [[200]]]


def test_a_cancelled_writer_leaves_the_queue_while_the_lock_is_still_held(rival, process):
    peer = process()
    attempts = """
        began, results = time.monotonic(), []
        for write in (insert, insert_atomically):
            with cancellation.after(0.05):
                results.append(outcome(write, 'cancelled'))
        results, time.monotonic() - began < 10
    """
    assert peer.ask(attempts) == [["cancelled"] * 2, True]
    peer.ask("start(insert, 'first')")
    assert peer.ask(attempts) == [["cancelled"] * 2, True]
    rival.rollback()
    peer.ask("insert_atomically('second')")
    assert written(rival) == ["first", "second"]


@pytest.mark.parametrize("fault", ["kill", "suspend"])
def test_a_waiting_process_that_is_killed_or_frozen_is_passed(rival, process, fault):
    first, second = process(), process()
    first.ask("start(insert, 'first')")
    getattr(first.process, fault)()
    eventually(lambda: first.process.status() in {"zombie", "stopped"})
    rival.rollback()
    second.send("insert('second')")
    eventually(lambda: written(rival) == ["second"])
    if fault == "suspend":
        first.process.resume()
        eventually(lambda: written(rival) == ["second", "first"])


def test_a_forked_child_does_not_queue_behind_its_parents_threads(rival, process, file):
    rival.rollback()
    peer = process()
    peer.ask(
        f"""
        from seawall.sql import write_queue
        with write_queue._queue_for({str(file.resolve())!r}).turn(0):
            if not (child := os.fork()):
                try:
                    with cancellation.after(10):
                        insert('child')
                finally:
                    os._exit(0)
        os.waitpid(child, 0)
        """
    )
    assert written(rival) == ["child"]


def test_a_writer_with_rows_left_to_fetch_does_not_queue_for_its_own_lock(rival, process):
    rival.rollback()
    process().ask(
        """
        rows = connection.cursor().execute("INSERT INTO log VALUES (1), (2) RETURNING name")
        start(insert, 4)
        with cancellation.after(10):
            insert(3)
        rows.fetchall(), finish()
        """
    )
    assert written(rival) == [1, 2, 3, 4]


def test_a_write_from_an_outdated_read_fails_at_once(rival, process):
    rival.execute("INSERT INTO log VALUES (1), (2), (3)")
    rival.commit()
    peer = process()
    peer.ask("rows = connection.cursor().execute('SELECT * FROM log')")
    rival.execute("INSERT INTO log VALUES (4)")
    peer.ask("with cancellation.after(10): result = outcome(insert, 5)")
    assert peer.ask("result") == "database is locked"


def test_without_a_write_ahead_log_a_write_still_waits_for_readers(rival, process, file):
    rival.executescript("PRAGMA journal_mode=DELETE; BEGIN; SELECT * FROM log")
    peer = process()
    peer.ask("start(insert, 'first', waits_in=['super().execute'])")
    eventually(lambda: file.with_name("db-journal").exists())
    rival.rollback()
    peer.ask("finish()")
    assert written(rival) == ["first"]


def test_writes_go_on_when_the_file_of_tickets_cannot_be_written(rival, process, file):
    file.with_name("db-writers").mkdir()
    peer = process()
    peer.ask("import logging; warnings = []; logging.getLogger('seawall.sql').addFilter(warnings.append)")
    peer.ask("start(insert, 'first')")
    eventually(lambda: peer.ask("len(warnings)"))
    rival.rollback()
    peer.ask("finish()")
    assert written(rival) == ["first"]
    [warning] = peer.ask("[record.getMessage() for record in warnings]")
    assert "db-writers" in warning


def test_databases_that_are_read_only_or_in_memory_behave_as_before(rival, process, file):
    peer = process()
    peer.ask(f"connection.settings_dict['NAME'] = 'file:{file}?mode=ro'")
    assert peer.ask("outcome(insert, 1)") == "attempt to write a readonly database"
    peer.ask("connection.close(); connection.settings_dict['NAME'] = ':memory:'")
    assert peer.ask("run('CREATE TABLE log (name)'); insert_atomically(1); run('SELECT * FROM log')") == [[1]]
    assert not list(file.parent.glob("*-writers"))


@pytest.mark.parametrize(
    ("sql", "queues"),
    [
        ("BEGIN IMMEDIATE", True),
        ("begin exclusive", True),
        ("/* why */ UPDATE t SET a = 1", True),
        ("WITH old AS (SELECT 1) DELETE FROM t", True),
        ("BEGIN", False),
        ("COMMIT", False),
        ("SELECT 'update'", False),
        ("""WITH n AS (SELECT replace("update", 'delete', '')) SELECT * FROM n""", False),
    ],
)
def test_only_statements_that_take_the_write_lock_queue(sql, queues):
    assert statements.takes_write_lock(sql) is queues
