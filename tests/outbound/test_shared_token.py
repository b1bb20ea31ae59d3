"""Separate processes of one site, and a provider that keeps only its latest token alive."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest
import requests

from outbound.testing import Reply
from tests.outbound.callers import Issuer
from tests.support.peer import Peer
from tests.support.servers import free_port
from tests.support.waiting import eventually

SETUP = """
    from django.conf import settings
    from django.db import connection, transaction
    from outbound import TokenUnavailable, session
    from outbound.oauth2 import tokens
    settings.SECRET_KEY = "the site's key"
    tokens.FETCH_PAUSE = 0

    def call():
        try:
            return session("api", retry=False).post("/").text
        except TokenUnavailable as error:
            return error.retry_after
"""


@pytest.fixture
def issuer(upstream, other):
    issuer = Issuer(other, keeps_one=True)
    upstream.script("*", issuer.guard)
    return issuer


@pytest.fixture
def start(issuer, configure):
    """Starts processes that have a database and a Redis that is down."""
    with ExitStack() as stack:

        def start(count, database_url):
            options = {"database_url": database_url, "apps": ["outbound"]}
            redis_url, seawall = f"redis://127.0.0.1:{free_port()}", configure(oauth2=issuer.settings)
            peers = [stack.enter_context(Peer(redis_url, seawall, **options)) for _ in range(count)]
            ask_all(peers, SETUP)
            return peers

        yield start


def ask_all(peers, code="call()"):
    return [peer.answer() for peer in [peer.send(code) for peer in peers]]


def stored(database_url):
    if database_url.startswith("sqlite"):
        folder = Path(database_url.removeprefix("sqlite:///") + "-tokens")
        return [file.name + file.read_text() for file in folder.iterdir()]
    with psycopg.connect(database_url) as database:
        return [str(row) for row in database.execute("SELECT * FROM seawall_outbound_sharedtoken")]


def test_processes_share_each_fetch(start, database_url, issuer, other):
    first, second, third = peers = start(3, database_url)
    assert ask_all(peers) == issuer.issued * 3
    [entry] = stored(database_url)
    assert not any(secret in entry for secret in ("t0ken", "s3cret", "dDBrZW4", "Qwa2Vu", "0MGtlb"))

    # The stored token has been revoked too, by the time that the second process takes it.
    for peer in (first, second):
        issuer.revoke()
        assert peer.ask("call()") == issuer.issued[-1]
    assert ask_all(peers) == ["access-t0ken-3"] * 3

    # A transaction neither holds a fetch up, nor takes its token along when it is rolled back.
    issuer.revoke()
    in_transaction = """
        with transaction.atomic():
            connection.cursor().execute("DELETE FROM seawall_outbound_steering")
            call()
            transaction.set_rollback(True)
    """
    first.ask(in_transaction)
    assert ask_all(peers) == ["access-t0ken-4"] * 3

    # A process dies while it fetches.
    issuer.revoke()
    other.script("/token", Reply(delay=60), issuer)
    third.send("call()")
    eventually(lambda: len(other.calls()) == 5)
    third.kill()
    assert ask_all([first, second]) == ["access-t0ken-5"] * 2

    # Another is frozen while it fetches.
    issuer.revoke()
    other.script("/token", Reply(delay=60), issuer)
    ask_all([first, second], "from outbound.oauth2 import store; store.MAX_LOCK_WAIT = 0.2")
    second.send("call()")
    eventually(lambda: len(other.calls()) == 7)
    second.process.suspend()
    assert first.ask("call()") == "access-t0ken-6"


def test_a_caller_that_holds_the_pools_last_connection_still_shares_its_token(start, postgres_url):
    first, second = start(2, postgres_url)
    first.ask("""
        connection.settings_dict["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 1, "timeout": 5}}
        connection.ensure_connection()
    """)
    assert [first.ask("call()"), second.ask("call()")] == ["access-t0ken-1"] * 2


def test_a_site_that_has_not_migrated_gets_a_token_and_is_told_to_migrate(start, postgres_server, capfd):
    [peer] = start(1, postgres_server.create_database())
    assert peer.ask("call(), call()") == ["access-t0ken-1"] * 2
    assert capfd.readouterr().err.count("its table is missing or forbidden; run `migrate`") == 1


def test_processes_share_the_endpoints_retry_after(start, sqlite_url, other):
    first, second = start(2, sqlite_url)
    other.script("/token", Reply(429, headers={"Retry-After": "600"}))
    assert all(500 < peer.ask("call()") <= 600 for peer in (first, second, first))
    assert len(other.calls()) == 1


def test_a_damaged_entry_is_replaced_and_a_process_without_its_database_goes_on(start, sqlite_url, issuer):
    file = Path(sqlite_url.removeprefix("sqlite:///"))
    first, second = start(2, sqlite_url)
    with closing(sqlite3.connect(file)) as writer:
        writer.execute("BEGIN IMMEDIATE")  # As an atomic job in another process does.
        first.ask("call()")
    [entry] = file.with_name(f"{file.name}-tokens").iterdir()
    entry.write_bytes(b"\xff" * 5000)
    assert [second.ask("call()"), first.ask("call()")] == ["access-t0ken-2"] * 2

    issuer.revoke()
    first.ask("connection.settings_dict['NAME'] = '/no/such/folder/db'")
    assert first.ask("call()") == "access-t0ken-3"


def test_a_web_process_and_a_worker_keep_one_token_whatever_becomes_of_redis(
    site, postgres_url, issuer, upstream
):
    oauth2 = ", ".join(f'{name} = "{value}"' for name, value in issuer.settings.items())
    site.configure(f"""
        jobs.poll_every = 0.1
        [upstreams.shop]
        url = "{upstream.url}"
        oauth2 = {{ {oauth2} }}
        relay = {{ callers = ["ana"], delivery.retries = 0 }}
    """)
    site.worker(concurrency=1, wait=False)
    web = site.web(wait=False)
    headers = {"Authorization": f"Bearer {site.run('token', 'create', 'ana').stdout.strip()}"}
    web.wait_for_log("Uvicorn running")
    numbers, lock = iter(range(1000)), threading.Lock()

    def write_and_read(_):
        with lock:
            url = f"{web.url}/relay/shop/{next(numbers)}"
        receipt = web.url + requests.post(url, headers=headers, timeout=30).headers["Location"]
        read = requests.get(url, headers=headers, timeout=30)

        def ended():
            state = requests.get(receipt, headers=headers, timeout=30).json()["state"]
            return state not in ("pending", "running") and state

        return read.status_code, eventually(ended, 60, every=0.1)

    def fetches_after_traffic():
        with ThreadPoolExecutor(5) as clients:
            assert set(clients.map(write_and_read, range(10))) == {(200, "delivered")}
        return len(issuer.issued)

    assert fetches_after_traffic() == 1
    with site.redis.client() as redis:
        redis.flushall()
    assert fetches_after_traffic() == 1
    site.redis.kill()
    issuer.revoke()
    assert fetches_after_traffic() == 2
    assert not any("t0ken" in process.log for process in site.processes)
