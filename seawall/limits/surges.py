"""Reports the adaptive limits that are in force, in all processes, and lifts this process's in time."""

import json
import logging
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from redis import Redis

from seawall.limits.adaptive import AdaptiveLimit
from seawall.processes.state import per_process, start_thread
from seawall.redis import RedisDown, redis_client
from seawall.telemetry.events import Event

REVIEW_EVERY = 1.0
REPORT_LASTS = 5  # Seconds. A process that is killed withdraws nothing.

limited = Event(
    "overload.limited",
    "The {kind} {name} is overloaded, and now has a concurrency limit",
    logging.WARNING,
    ("kind", "name"),
)
lifted = Event("overload.lifted", "The {kind} {name} no longer has a limit, after {seconds:.0f} s")
wasted = Event(
    "overload.wasted",
    "The {kind} {name} worked for {seconds:.3f} s for a caller who gave up",
    logging.DEBUG,
    ("kind", "name"),
    timed_by=("kind", "name"),
)


class Subject(NamedTuple):
    kind: Literal["view", "upstream"]
    name: str


@dataclass
class Limited:
    """One subject's limits, added up over the processes that have one."""

    subject: Subject
    since: datetime
    permits: int = 0
    wasted: int = 0
    wasted_seconds: float = 0


class Surges:
    """Its thread runs only while this process has a limit in force."""

    def __init__(self) -> None:
        self.in_force: dict[AdaptiveLimit, tuple[Subject, float]] = {}  # With the Unix time of its start.
        self._id = secrets.token_hex(8)
        self._lock = threading.Lock()

    def begin(self, limit: AdaptiveLimit, subject: Subject) -> None:
        with self._lock:
            if not self.in_force:
                start_thread("surges", self._run)
            self.in_force[limit] = subject, time.time()
        limited(**subject._asdict())

    def everywhere(self) -> list[Limited]:
        """While Redis is down, only this process's are known."""
        reports: dict[Any, Any] = {self._id.encode(): self._report()}
        with suppress(RedisDown):
            stored = redis_client().call(lambda client: client.hgetall(_key()))
            reports = {process: json.loads(text) for process, text in stored.items()} | reports
        found: dict[Subject, Limited] = {}
        for at, limits in reports.values():
            for kind, name, since, permits, count, seconds in (
                limits if at > time.time() - REPORT_LASTS else ()
            ):
                began, subject = datetime.fromtimestamp(since, UTC), Subject(kind, name)
                total = found.setdefault(subject, Limited(subject, began))
                total.since = min(total.since, began)
                total.permits += permits
                total.wasted += count
                total.wasted_seconds += seconds
        return sorted(found.values(), key=lambda total: total.since)

    def _run(self) -> None:
        is_needed = True
        while is_needed:
            self._publish()
            time.sleep(REVIEW_EVERY)
            with self._lock:
                for limit, (subject, since) in list(self.in_force.items()):
                    limit.review(time.monotonic())
                    if limit.surge is None:
                        del self.in_force[limit]
                        lifted(**subject._asdict(), seconds=time.time() - since)
                is_needed = bool(self.in_force)
        self._publish()

    def _report(self) -> Any:
        with self._lock:
            limits = [
                [*subject, since, permits, surge.wasted, surge.wasted_seconds]
                for limit, (subject, since) in self.in_force.items()
                if (surge := limit.surge) and (permits := limit.permits)
            ]
        return time.time(), limits

    def _publish(self) -> None:
        def write(client: Redis) -> None:
            client.hset(_key(), self._id, json.dumps(self._report()))
            client.expire(_key(), REPORT_LASTS)

        with suppress(RedisDown):
            redis_client().call(write)


surges = per_process(Surges)


def _key() -> str:
    return f"{redis_client().prefix}surges:1"
