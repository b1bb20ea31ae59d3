"""Ordered, debounced and fair jobs, and callers that race to enqueue them. It needs `--include`."""

import itertools
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from django.db import connection, transaction
from ledger.models import Entry
from ledger.tasks import wait_at

from jobs import current_job, job

CALLERS = 4
TROUBLE = {5: "fail", 17: "die", 23: "fail", 71: "fail", 80: "fail", 95: "die"}  # By an enqueue's number.


def write(*words):
    Entry.objects.create(label=" ".join(map(str, words)))


def suffer(trouble):
    """The first attempt fails, has its process killed, or stays at the gate of that name."""
    if current_job().attempt > 1:
        return
    if trouble == "fail":
        raise ConnectionError
    if trouble == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    wait_at(trouble)


def step(key: str, number: int, trouble: str = "") -> None:
    write("order", key, number, "begin")
    time.sleep(0.01)
    suffer(trouble)
    write("order", key, number, "end")


debit = job(name="keyed.debit", order_key="{key}", retry_delay=0.1)(step)
credit = job(name="keyed.credit", order_key="{key}", retry_delay=0.1, priority="high", concurrency=2)(step)


@job(name="keyed.index", debounce=0, debounce_key="{key}", retry_delay=0.1)
def index(key: str, number: int, trouble: str = "") -> None:
    seen = Entry.objects.filter(label=f"change {key}").count()
    write("index", key, number, "begin")
    time.sleep(0.02)
    suffer(trouble)
    write("index", key, number, seen)


@job(name="keyed.report", fair_key="tenant:{tenant}")
def report(tenant: str, trouble: str = "") -> None:
    write("fair", tenant, current_job().attempt)
    suffer(trouble)


@job(name="keyed.flood")
def flood() -> None:
    write("fair", "flood", 1)


@job(name="keyed.mail")
def mail() -> None:
    write("fair", "mail", 1)


def order(number, chance):
    key = f"account{chance.randrange(3)}"
    chance.choice([debit, credit]).enqueue(key, number, TROUBLE.get(number, ""))
    return key


def change(number, chance):
    """Each key is busy for a while and then left alone, so that there are many last enqueues."""
    key = f"product{number // 6}"
    write("change", key)
    index.using(debounce=chance.choice([0, 0, 0.03])).enqueue(key, number, TROUBLE.get(number, ""))
    return key


def change_the_hot_key(number, chance):
    index.using(debounce=0.3, max_debounce=0.3).enqueue("hot", number)
    time.sleep(0.08)
    return "hot"


class Callers:
    """Their transactions overlap and stay open for a random time, and a fifth of them roll back."""

    def start(self, action, count, first=0):
        self._numbers, self._count = itertools.count(first), count
        self._committing, self._committed = threading.Lock(), {}
        self._threads = ThreadPoolExecutor(CALLERS)
        self._calls = [self._threads.submit(self._call, globals()[action]) for _ in range(CALLERS)]

    def are_busy(self):
        return not any(call.done() for call in self._calls)

    def stop(self):
        self._count = 0

    def join(self):
        """The numbers of each key's enqueues, in the order in which they were committed."""
        with self._threads:
            for call in self._calls:
                call.result()
        return self._committed

    def _call(self, action):
        with closing(connection):
            while (number := next(self._numbers)) < self._count:
                chance = random.Random(number)
                commits = number in TROUBLE or chance.random() > 0.2
                with transaction.atomic():
                    key = action(number, chance)
                    time.sleep(chance.uniform(0, 0.04))
                    transaction.set_rollback(not commits)
                    self._committing.acquire()  # So the order of commits is known without Seawall's help.
                if commits:
                    self._committed.setdefault(key, []).append(number)
                self._committing.release()


callers = Callers()
