"""Counts summed over all processes. They live in Redis, so they start again when it is wiped."""

import atexit
import secrets
import threading
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from seawall.processes.state import per_process, start_thread
from seawall.redis import RedisDown, redis_client
from seawall.telemetry import series
from seawall.telemetry.counter_store import MINUTES, Span, Store
from seawall.telemetry.events import Event

SEND_EVERY = 1.0
MAX_BATCHES = 360  # The most batches that wait while Redis is down. Later counts join the last one.
MAX_LABEL_SETS = 500  # For each event and process. Further label sets are counted as "other".
MERGED = "counters.merged"  # Counts what was counted as "other", by event.


@dataclass
class _Batch:
    number: int
    at: float
    counts: Counter[str]


class Counters:
    def __init__(self) -> None:
        self._store = Store(redis_client())
        self._id = secrets.token_hex(8)
        self._counts: Counter[str] = Counter()
        self._names: dict[tuple[Any, ...], str] = {}
        self._histograms: dict[tuple[Any, ...], tuple[list[str], str]] = {}
        self._label_sets: Counter[str] = Counter()
        self._sources: list[Callable[[], Mapping[str, int]]] = []
        self._lock = threading.Lock()
        self._batched: Counter[str] = Counter()
        self._batches: deque[_Batch] = deque()
        self._batch_count = 0
        self._sending = threading.Lock()
        self._closed = threading.Event()
        if redis_client().client is not None:
            start_thread("counters", self._run)

    def add(self, name: str, count: int = 1) -> None:
        with self._lock:
            self._counts[name] += count

    def count(self, event: Event, fields: Mapping[str, Any]) -> None:
        key = (event.name, *[fields[label] for label in event.labels])
        with self._lock:
            self._counts[self._names.get(key) or self._name(key, event.labels)] += 1
            if event.timed_by is not None:
                key = (event.name + series.SUM, *[fields[label] for label in event.timed_by])
                buckets, total = self._histograms.get(key) or self._histogram(key, event.timed_by)
                self._counts[buckets[bisect_left(series.BOUNDS, fields["seconds"])]] += 1
                self._counts[total] += round(fields["seconds"] * 1_000_000)

    def include(self, source: Callable[[], Mapping[str, int]]) -> None:
        """Also send the running totals that `source` returns: for paths too hot to call `add`."""
        self._sources.append(source)

    def own(self) -> Counter[str]:
        with self._lock:
            counts = self._counts.copy()
        for source in self._sources:
            counts.update(source())
        return counts

    def totals(self) -> Counter[str]:
        """The counts of all processes, each at most a second old. Raises `RedisDown`."""
        self.send()
        return self._store.totals()

    def history(self, span: Span) -> dict[int, series.Counts]:
        """Return all processes' counts for each step of the span, by the Unix time at which it began."""
        self.send()
        return self._store.history(span, time.time())

    def send(self) -> None:
        with self._sending:
            if unsent := self.own() - self._batched:
                self._batched += unsent
                self._queue(unsent, time.time())
            while self._batches:
                batch = self._batches[0]
                self._store.add(self._id, batch.number, batch.at, batch.counts)
                self._batches.popleft()

    def close(self) -> None:
        self._closed.set()

    def _queue(self, counts: Counter[str], now: float) -> None:
        # Redis may already have the first batch, so nothing is added to that one.
        waiting, step = len(self._batches), MINUTES.step
        if waiting >= MAX_BATCHES or (waiting > 1 and self._batches[-1].at // step == now // step):
            self._batches[-1].counts += counts
        else:
            self._batch_count += 1
            self._batches.append(_Batch(self._batch_count, now, counts))

    def _name(self, key: tuple[Any, ...], labels: tuple[str, ...]) -> str:
        event, *values = key
        if self._label_sets[event] >= MAX_LABEL_SETS:
            self._counts[series.name_of(MERGED, [("event", event)])] += 1
            return series.name_of(event, ((label, "other") for label in labels))
        self._label_sets[event] += 1
        self._names[key] = series.name_of(event, zip(labels, values, strict=True))
        return self._names[key]

    def _histogram(self, key: tuple[Any, ...], labels: tuple[str, ...]) -> tuple[list[str], str]:
        total = self._name(key, labels)
        bucket = total.replace(series.SUM, series.BUCKET, 1)
        names = [f"{bucket}|{series.BOUND}={bound}" for bound in series.BOUNDS], total
        if key in self._names:
            self._histograms[key] = names
        return names

    def _run(self) -> None:
        while not self._closed.wait(SEND_EVERY):
            with suppress(RedisDown):
                self.send()


counters = per_process(Counters)


def count_event(event: Event, fields: Mapping[str, Any]) -> None:
    counters().count(event, fields)


@atexit.register
def flush(**_: Any) -> None:
    """Send the unsent counts. Call it directly where `atexit` is skipped, as in uvicorn or a Celery child."""
    if counters.value is not None:
        with suppress(RedisDown):
            counters.value.send()
