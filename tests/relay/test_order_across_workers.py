"""Order keys under real concurrency."""

import json
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from django.db import connection, transaction

import relay
from outbound.testing import Reply
from relay.deliveries import operations
from relay.models import Delivery, Turn
from tests.relay.deployment import Gate, keys, sender_of, start_worker
from tests.relay.shell import Shell, column
from tests.support.waiting import eventually

open_transaction = ExitStack()


def write_from_six_threads():
    """They write to three accounts. Every third write also has the key of another account."""

    def write(writer):
        chance = random.Random(writer)
        for number in range(25):
            own, other = chance.sample("abc", 2)
            names = [own, other] if number % 3 == 0 else [own]
            body = {"writer": writer, "number": number, "keys": names}
            relay.deliver("bank", "PUT", f"/accounts/{own}", json=body, order_key=names[-1])
        connection.close()

    list(ThreadPoolExecutor(6).map(write, range(6)))


def line_of(key):
    return [turn.delivery_id for turn in Turn.objects.filter(key=key).order_by("place", "id")]


def begin_to_write(body):
    """To more keys than a sender passes on at once. The transaction stays open."""
    open_transaction.enter_context(transaction.atomic())
    for key in range(510):
        relay.deliver("bank", "PUT", f"/accounts/{key}", body=body)


def commit():
    open_transaction.close()


def configure(site, upstream, jobs="{}"):
    site.configure(f"""
        jobs = {jobs}

        [upstreams.bank]
        url = "{upstream.url}"
        breaker = false
        attempt_timeout = false
        total_timeout = 100
        relay.paths."/accounts/{{id}}".order_key = "{{id}}"
        relay.delivery = {{ delay = 0, retries = 100, concurrency = 32 }}
    """)


def test_writes_with_a_key_arrive_one_at_a_time_in_the_order_accepted(site, database_url, upstream):
    lock, chance = threading.Lock(), random.Random(0)
    open_calls, overlaps, arrivals = Counter(), [], defaultdict(list)

    def account(call):
        write = json.loads(call.body)
        with lock:
            overlaps.extend(key for key in write["keys"] if open_calls[key])
            open_calls.update(write["keys"])
            for key in write["keys"]:
                arrivals[key] += keys([call])
        time.sleep(0.003)
        with lock:
            open_calls.subtract(write["keys"])
            return Reply(503 if chance.random() < 0.2 else 200)

    upstream.script("*", account)
    configure(site, upstream)
    workers, shell = [start_worker(site), start_worker(site)], Shell(site)
    eventually(lambda: all(sender_of(worker).num_threads() > 3 for worker in workers), 60)  # They are set up.
    shell(write_from_six_threads)
    shell.wait_for(delivered=150)

    assert overlaps == []
    assert len(upstream.calls()) > 160
    for key, arrived in arrivals.items():
        accepted = shell(line_of, key)
        assert set(arrived) == set(accepted)
        assert arrived == sorted(arrived, key=accepted.index)
    numbers = defaultdict(list)  # Each writer's own order, which does not rest on what the database says.
    for write in (json.loads(call.body) for call in upstream.calls()):
        for key in write["keys"]:
            numbers[write["writer"], key].append(write["number"])
    assert all(each == sorted(each) for each in numbers.values())
    eventually(lambda: set(shell(column, Turn, "state")) <= {"done"})
    eventually(lambda: not shell(column, Delivery, "id", in_line=True))
    assert not any("The sender met" in worker.log for worker in workers)


def test_an_open_transaction_holds_back_only_its_own_keys_and_a_late_response_releases_none(
    site, postgres_url, upstream
):
    upstream.script("*", Reply(200))
    configure(site, upstream, jobs="{ lease = 2, sweep_every = 0.2 }")
    first, shell, caller = start_worker(site), Shell(site), Shell(site)
    shell(operations.set_paused, "bank", True, "test")
    shell(begin_to_write, "first")
    shell(commit)
    caller(begin_to_write, "second")
    shell(operations.set_paused, "bank", False, "test")
    shell.wait_for(delivered=510)

    shell.deliver("bank", "PUT", "/accounts/other", count=3)
    shell.wait_for(delivered=513)
    caller(commit)
    shell.wait_for(delivered=1023)
    for key in range(510):
        assert [call.body for call in upstream.calls(f"/accounts/{key}")] == [b"first", b"second"]

    late, retry = Gate(), Gate()
    upstream.script("/accounts/late", late, retry, Reply(200))
    earlier, later = shell.deliver("bank", "PUT", "/accounts/late", count=2)
    first.wait_until(lambda: upstream.calls("/accounts/late"))
    first.freeze()
    start_worker(site).wait_until(lambda: len(upstream.calls("/accounts/late")) == 2)
    late.set()
    first.thaw()
    eventually(lambda: shell.history(earlier)[1] == "accepted", 60)
    assert (shell.history(earlier), shell.history(later)) == (["running", "accepted", "sending"], ["pending"])
    retry.set()
    assert shell.ending(later) == ["delivered", "accepted"]
