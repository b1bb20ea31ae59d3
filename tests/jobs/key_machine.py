"""Takes random steps with ordered and debounced jobs, and checks their guarantees after each.

It plays the callers, three worker processes and an operator. It runs in a test, or in a site on PostgreSQL.
"""

import random
from collections import Counter, defaultdict
from contextlib import nullcontext
from unittest import mock

from django.db import transaction

from jobs import Fail, Snooze, control, job
from jobs.errors import Interrupted
from jobs.execution import hooks, outcomes
from jobs.execution.fetcher import Fetcher
from jobs.maintenance import expiry, pruning, queueing, releasing
from jobs.models import Job, State
from jobs.states import PENDING
from jobs.storage import lines
from jobs.testing import Clock

KEYS = "ab"


def declare():
    @job(name="machine.first", order_key="{key}", retries=2, retry_delay=20)
    def first(key: str, number: int) -> None: ...

    @job(name="machine.second", order_key="{key}", retries=2, retry_delay=20, concurrency=1)
    def second(key: str, number: int) -> None: ...

    @job(name="machine.debounced", debounce=20, max_debounce=50, debounce_key="{key}", retries=2)
    def debounced(key: str, number: int) -> None: ...

    return first, second, debounced


class Machine:
    def __init__(self, seed):
        Job.objects.all().delete()
        self.chance, self.clock, self.number = random.Random(seed), Clock(), 0
        *self.ordered, self.debounced = declare()
        self.running = []  # Each claimed job, with its fetcher.
        self.committed = defaultdict(list)  # By order key, the jobs that must run in this order.
        self.owed = {}  # By debounce key, the last enqueue's number, until a run has begun with it.
        self.seen = Counter()

    def run(self, steps):
        actions = [self.enqueue] * 4 + [self.claim] * 4 + [self.finish] * 4
        actions += [self.pass_time, self.poll, self.poll, self.operate]
        for _ in range(steps):
            # A process may die between a commit and handing its line on.
            with mock.patch.object(lines, "release") if self.chance.random() < 0.2 else nullcontext():
                self.chance.choice(actions)()
            self.check()
        self.settle()
        return self.seen

    def enqueue(self):
        chance, kind = self.chance, self.chance.choice([*self.ordered, self.debounced])
        calls = [(chance.choice(KEYS), self.number + n) for n in range(chance.choice([1, 1, 3]))]
        self.number += len(calls)
        if kind is self.debounced:
            options = chance.choice([{}, {}, {"debounce": 0}])
        else:
            options = chance.choice([{}, {}, {}, {"delay": 20}, {"expires": 20}, {"priority": "high"}])
        with transaction.atomic():
            made = kind.using(**options).enqueue_many(calls)
            if chance.random() < 0.15:
                transaction.set_rollback(True)
                return
        for (key, number), row in zip(calls, made, strict=True):
            if kind is self.debounced:
                self.owed[key] = number
                self.seen["merged"] += not row.is_new
            elif "delay" not in options:
                self.committed[key].append(row.id)

    def claim(self, fetcher=None):
        fetcher = fetcher or Fetcher("machine", "default")
        if len(self.running) < 3 and (started := fetcher.next()):
            self.started(started, fetcher)
            return True
        return False

    def started(self, row, fetcher):
        key, number = self.debounced.arguments.decode(row.arguments).args
        assert row.line not in [other.line for other, _ in self.running], "Two of a line run at once."
        self.running.append((row, fetcher))
        if row.debounce_key and self.owed.get(key) == number:
            del self.owed[key]
        elif row.id in self.committed[key]:
            earlier = self.committed[key][: self.committed[key].index(row.id)]
            states = set(Job.objects.filter(id__in=earlier).values_list("state", flat=True))
            assert states <= {State.SUCCEEDED, State.CANCELLED}, "It has overtaken an earlier job."

    def finish(self, *, well=False):
        if not self.running:
            return
        row, fetcher = self.running.pop(self.chance.randrange(len(self.running)))
        error = (
            None if well else self.chance.choice([None] * 4 + [OSError(), Fail(), Snooze(5), Interrupted()])
        )
        if error is None:
            assert fetcher.succeed(row)
            self.claim(fetcher)  # On PostgreSQL, that statement may have claimed the next.
        elif isinstance(error, Interrupted):
            assert hooks.transact(lambda: outcomes.record_crash(row, error))
        else:
            assert hooks.transact(lambda: outcomes.record(row, outcomes.decide(row, error), error))

    def pass_time(self):
        self.clock.advance(self.chance.choice([7, 30]))

    def poll(self):
        return releasing.release_ready() + queueing.queue_due_jobs() + expiry.cancel_expired()

    def operate(self):
        rows = list(Job.objects.exclude(state__in=[State.SUCCEEDED, State.RUNNING]).order_by("id"))
        if not rows:
            pruning.prune()
            return
        row = self.chance.choice(rows)
        if self.chance.random() < 0.6:
            if control.cancel(row.id) and row.debounce_key and not row.started_at:
                self.owed.pop(row.debounce_key, None)
        elif not (row.debounce_key and row.has_ended):
            assert control.retry(row.id) == (row.state in control.RETRYABLE)
            if row.state == State.CANCELLED and row.id in (line := self.committed[row.order_key]):
                line.remove(row.id)  # It has lost its place.

    def check(self):
        rows = list(Job.objects.filter(state__in=PENDING).only("line", "state"))
        waiting = Counter(row.line for row in rows if row.debounce_key and not row.started_at)
        assert max(waiting.values(), default=0) <= 1, "A debounce key has two jobs that wait."
        self.seen["held"] += any(row.state == State.WAITING for row in rows)

    def settle(self):
        """With time, workers, and an operator who retries what has failed, nothing may be left."""
        for _ in range(300):
            while self.running:
                self.finish(well=True)
            if not (self.claim() or self.poll()):
                if not Job.objects.filter(state=State.SCHEDULED).exists():
                    failed = [row for row in Job.objects.filter(state=State.FAILED) if row.order_key]
                    if not [control.retry(row.id) for row in failed]:
                        break
                self.clock.advance(200)
        assert not Job.objects.filter(state__in=PENDING).values("line", "state", "place"), (
            "A line has stalled."
        )
        assert not self.owed, "The last enqueue was not followed by a run."
        self.seen["superseded"] += Job.objects.filter(cancelled_by__contains="newer").count()


def check(seeds, steps=100):
    """The runs must also have met the cases that matter."""
    seen = sum((Machine(seed).run(steps) for seed in seeds), Counter())
    assert seen.keys() == {"merged", "held", "superseded"}, seen
