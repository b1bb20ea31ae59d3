"""What becomes of deliveries when a sender, its worker or the database goes away."""

import os
import signal

from django.db import connection

from outbound.testing import Reply
from tests.relay.deployment import Gate, keys, sender_of, start_worker
from tests.relay.shell import Shell, sql
from tests.support.processes import is_running
from tests.support.servers import PostgresServer
from tests.support.site import Site
from tests.support.waiting import eventually


def configure(site, upstream, lease):
    site.configure(f"""
        jobs = {{ lease = {lease}, sweep_every = 0.2 }}

        [upstreams.bank]
        url = "{upstream.url}"
        attempt_timeout = false
        total_timeout = 100
        relay.delivery = {{ concurrency = 2, delay = 0 }}
    """)
    upstream.script("*", Reply(200))


def disconnect():
    connection.close()


class Interruption:
    """A POST and a PUT that are in flight until `gate` is set, and three POSTs that wait behind them."""

    def __init__(self, shell, upstream, path):
        self.shell, self.upstream, self.gate = shell, upstream, Gate()
        upstream.script(path, self.gate, self.gate, Reply(200))
        [self.post], [self.put] = shell.deliver("bank", "POST", path), shell.deliver("bank", "PUT", path)
        eventually(lambda: len(upstream.calls(path)) == 2, 60)
        self.waiting = shell.deliver("bank", "POST", count=3)

    def left_only_its_calls_in_doubt(self):
        assert self.shell.ending(self.post) == ["unknown", "uncertain"]
        assert self.shell.ending(self.put) == ["delivered", "uncertain", "accepted"]
        self.sent_once(self.waiting)

    def sent_once(self, ids):
        assert [self.shell.ending(id) for id in ids] == [["delivered", "accepted"]] * len(ids)
        sent = keys(self.upstream.calls())
        assert {sent.count(id) for id in [self.post, *ids]} == {1}


def test_kills_and_freezes_leave_only_calls_in_flight_in_doubt(site, postgres_url, upstream):
    configure(site, upstream, lease=2)
    first, shell = start_worker(site), Shell(site)

    calls = Interruption(shell, upstream, "/killed")
    first.kill()
    second = start_worker(site)
    calls.left_only_its_calls_in_doubt()
    calls.gate.set()

    calls = Interruption(shell, upstream, "/frozen")
    second.freeze()
    start_worker(site)
    calls.left_only_its_calls_in_doubt()
    calls.gate.set()
    second.thaw()  # It now learns that the POST arrived.
    eventually(lambda: shell.history(calls.post)[0] == "delivered", 60)
    calls.sent_once([calls.post, *calls.waiting])


def test_a_sender_is_restarted_finishes_its_calls_when_stopped_and_never_outlives_its_worker(site, upstream):
    configure(site, upstream, lease=300)  # So nothing here waits for a lease to end.
    worker, shell = start_worker(site), Shell(site)

    calls = Interruption(shell, upstream, "/sender-killed")
    sender_of(worker).kill()
    calls.left_only_its_calls_in_doubt()
    calls.gate.set()

    calls, sender = Interruption(shell, upstream, "/stopped"), sender_of(worker)
    worker.send_signal(signal.SIGTERM)
    worker.wait_for_log("Warm shutdown")
    successor = start_worker(site)
    sender_of(successor)
    assert is_running(sender)
    calls.gate.set()
    assert worker.wait() == 0
    assert worker.survivors() == []
    calls.sent_once([calls.post, calls.put, *calls.waiting])

    calls = Interruption(shell, upstream, "/orphaned")
    successor.stop(signal.SIGKILL)  # Its main process alone.
    calls.gate.set()
    eventually(lambda: not successor.survivors(), 30)
    calls.sent_once([calls.post, calls.put])


def test_outcomes_that_are_known_outlast_a_database_restart(tmp_path, upstream):
    with PostgresServer() as server, Site(tmp_path, server.create_database()) as site:
        configure(site, upstream, lease=2)
        site.run("migrate")
        worker, shell = start_worker(site), Shell(site)
        calls = Interruption(shell, upstream, "/pay")
        shell(disconnect)
        server.kill()
        calls.gate.set()
        worker.wait_until(lambda: worker.log.count("The sender met") == 1)
        server.start()

        calls.sent_once([calls.post, calls.put, *calls.waiting])
        assert "died" not in worker.log


def test_a_killed_workers_calls_do_not_fill_the_concurrency_until_their_leases_end(site, upstream):
    configure(site, upstream, lease=300)
    first, shell = start_worker(site), Shell(site)
    calls = Interruption(shell, upstream, "/killed")

    first.kill()
    start_worker(site)

    calls.sent_once(calls.waiting)
    assert shell.history(calls.post) == ["running", "sending"]
    calls.gate.set()


def test_a_sender_leaves_a_database_session_that_has_frozen(site, postgres_url, upstream):
    configure(site, upstream, lease=2)
    worker, shell = start_worker(site), Shell(site)
    shell.ending(*shell.deliver("bank", "POST"))
    ports = [it.laddr.port for it in sender_of(worker).net_connections()]
    [[pid]] = shell(sql, "SELECT pid FROM pg_stat_activity WHERE client_port = ANY(%s)", [ports])

    os.kill(pid, signal.SIGSTOP)
    try:
        assert shell.ending(*shell.deliver("bank", "POST")) == ["delivered", "accepted"]
    finally:
        os.kill(pid, signal.SIGCONT)
    assert "The sender met OperationalError" in worker.log
