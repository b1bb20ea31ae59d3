"""Deletes finished jobs once they are old. Failed jobs wait for a person, however long that takes."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from jobs import events
from jobs.config import config
from jobs.models import Event, HookCall, Job, Limiter, Line
from jobs.models.job import IN_A_LINE
from jobs.states import FINISHED
from seawall import cancellation
from seawall.sql import clock
from seawall.sql.transactions import bounded_transaction

BATCH = 500
PAUSE = 0.02  # Lets SQLite's other writers in.


def prune(keep: float | None = None, progress: Callable[[int], object] | None = None) -> int:
    """`keep` replaces `jobs.keep_finished`. `progress` gets the total so far after each batch."""
    now = clock.now()
    before = now - timedelta(seconds=config().jobs.keep_finished if keep is None else keep)
    total = 0
    owes_a_hook = Exists(HookCall.objects.filter(job=OuterRef("id"), retry_at__isnull=False, failures__gt=0))
    for state in FINISHED:
        old = Job.objects.filter(state=state, finished_at__lt=before, awaited=False).order_by("finished_at")
        for count in _delete(old.filter(~owes_a_hook, holds_others=False)):
            total += count
            if progress and count:
                progress(total)
    sum(_delete(Limiter.objects.filter(idle_at__lt=now - timedelta(minutes=1), look_at=None)))
    sum(_delete(Line.objects.filter(~Exists(Job.objects.filter(IN_A_LINE, line=OuterRef("name"))))))
    old_events = Event.objects.filter(emitted_at__lt=now - timedelta(seconds=config().jobs.keep_events))
    sum(_delete(old_events.filter(is_announced=True).order_by("emitted_at")))
    if total:
        events.pruned(count=total)
    return total


def _delete(rows: QuerySet[Any]) -> Iterator[int]:
    while True:
        with bounded_transaction():
            # Locked, or a cancelled job that a person retries at this moment would be deleted.
            keys = list(rows.select_for_update(skip_locked=True).values_list("pk", flat=True)[:BATCH])
            # The condition is checked again, because a job may have joined a line just before its lock.
            rows.filter(pk__in=keys).only("pk").delete()
        yield len(keys)
        if len(keys) < BATCH:
            return
        cancellation.sleep(PAUSE)
