"""The status of each queue. The cost grows with the number of queues, and is capped for deep ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import count, islice

from django.db.models import Exists, OuterRef, Q, QuerySet

from jobs.definition.options import DEFAULT_QUEUE
from jobs.definition.registry import registry
from jobs.errors import NeedsOperator
from jobs.models import Job, PausedQueue, Priority, State, Step
from jobs.models.job import IN_A_LINE
from jobs.states import PENDING
from seawall.interfaces.backlogs import MAX_COUNTED, Backlog
from seawall.sql import clock

__all__ = ["COUNTED", "MAX_COUNTED", "declared_queues", "failed_holders", "queues"]

COUNTED = (*PENDING, State.RUNNING, State.FAILED)

STOPPED = f"{NeedsOperator.__name__}:"  # How the error of a job that has stopped for an operator begins.

_INDEXED_BY_QUEUE = (State.WAITING, State.QUEUED, State.PAUSED, State.BLOCKED)


def declared_queues() -> set[str]:
    return {DEFAULT_QUEUE, *(definition.options.queue for definition in registry.values())}


def queues(most: int = MAX_COUNTED, including: str | None = None) -> list[Backlog]:
    """Each queue that is declared, is paused or has unfinished jobs, by name. A count stops at `most`."""
    now = clock.now()
    paused = dict(PausedQueue.objects.values_list("name", "paused_at"))
    tallies = {
        state.value: (_count_each_queue if state in _INDEXED_BY_QUEUE else _count_together)(state, most)
        for state in COUNTED
    }
    # Workers queue these, so they stay overdue only while no worker runs. If there are more than are
    # read here, the count of scheduled jobs is capped too, which says that the figures are incomplete.
    overdue = Job.objects.filter(state=State.SCHEDULED, run_at__lte=now).order_by("run_at")
    overdue_since = dict(reversed(list(overdue.values_list("queue", "run_at")[: max(most, MAX_COUNTED)])))

    def status(name: str) -> Backlog:
        due = _first_due_times(name) if tallies[State.QUEUED].counts[name] else []
        due += [overdue_since[name]] if name in overdue_since else []
        return Backlog(
            name=name,
            paused_at=paused.get(name),
            depth={state: min(tally.counts[name], most) for state, tally in tallies.items()},
            capped=[state for state, tally in tallies.items() if tally.cut or tally.counts[name] > most],
            oldest_due_age=max(0, (now - min(due)).total_seconds()) if due else None,
        )

    seen = [name for tally in tallies.values() for name in tally.counts]
    names = {*filter(None, [including]), *paused, *declared_queues(), *seen, *overdue_since}
    return [status(name) for name in sorted(names)]


def failed_holders() -> Counter[str]:
    """For each queue, how many of the latest failed jobs have others behind them."""
    latest = Job.objects.filter(state=State.FAILED).order_by("-id")
    behind = Job.objects.filter(IN_A_LINE, line=OuterRef("line"), place__gt=OuterRef("place"))
    found = latest.annotate(holds=Exists(behind)).values_list("queue", "holds")[:MAX_COUNTED]
    return Counter(queue for queue, holds in found if holds)


def failed_in_steps() -> tuple[Counter[str], Counter[str]]:
    """For each queue, how many of the latest failed jobs are undo jobs, and how many others have stopped."""
    latest = Job.objects.filter(state=State.FAILED).order_by("-id")
    kinds = latest.annotate(
        undoes=Exists(Step.objects.filter(undo_job_id=OuterRef("id"))), stopped=Q(error__startswith=STOPPED)
    )
    found = list(kinds.values_list("queue", "undoes", "stopped")[:MAX_COUNTED])
    undos = Counter(queue for queue, undoes, _ in found if undoes)
    return undos, Counter(queue for queue, undoes, stopped in found if stopped and not undoes)


@dataclass(frozen=True)
class Tally:
    counts: Counter[str]
    cut: bool  # Whether there may be jobs that were not seen, other than those over a count's cap.


def _count_together(state: State, most: int) -> Tally:
    # In an index's order: with a limit alone, PostgreSQL reads the table from its oldest row.
    newest = Job.objects.filter(state=state).order_by("-id")
    counts = Counter(newest.values_list("queue", flat=True)[: most + 1])
    return Tally(counts, cut=counts.total() > most)


def _count_each_queue(state: State, most: int) -> Tally:
    return count_each(Job.objects.filter(state=state), ["queue"], most)


def count_each(
    jobs: QuerySet[Job], index: Sequence[str], most: int, *, after: str = "", samples: int | None = None
) -> Tally:
    """Count by the first column of `index`. It skips the rest of a large group, so that it hides no other."""
    counts: Counter[str] = Counter()
    for _ in islice(count(), samples):
        rest = jobs.filter(**{f"{index[0]}__gt": after}).order_by(*index)
        sample = Counter(rest.values_list(index[0], flat=True)[: most + 1])
        if sample.total() <= most:
            return Tally(counts + sample, cut=False)
        if len(sample) > 1:
            sample.popitem()  # The limit fell inside the last group, so the next sample starts with it.
        counts.update(sample)
        after = list(sample)[-1]
    return Tally(counts, cut=True)


def _first_due_times(queue: str) -> list[datetime]:
    """When the first job of each priority became due."""
    jobs = Job.objects.filter(state=State.QUEUED, queue=queue).order_by("run_at")
    firsts = (jobs.filter(priority=each).values_list("run_at", flat=True).first() for each in Priority)
    return [due for due in firsts if due]
