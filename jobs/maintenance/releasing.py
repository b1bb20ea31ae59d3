"""Releases jobs that were waiting for other jobs, for an event, for a limit or for a paused queue."""

from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Greatest, Now

from jobs import control
from jobs.execution import hooks
from jobs.maintenance import queueing
from jobs.maintenance.periodic import run_all
from jobs.models import Dependency, Job, Limiter, PausedQueue, State
from jobs.states import BY_JOB, ENDED
from jobs.steps import emitting
from jobs.storage import limits, lines

BATCH = 500
MAX_BATCHES = 10  # In one call, so that other maintenance gets its turn.


def release_ready() -> int:
    """Returns how many jobs moved on."""
    return sum(
        run_all(
            _after_their_parents,
            lines.pass_on_overdue,
            emitting.announce_overdue,
            _within_their_limits,
            _in_resumed_queues,
            queueing.mark_paused_jobs,
        )
    )


def _after_their_parents() -> int:
    ended = Job.objects.filter(awaited=True, state__in=ENDED)

    def release() -> int | None:
        parents = list(ended.select_for_update(skip_locked=True).only("state")[:BATCH])
        return _release_dependents(parents) if parents else None

    moved = 0
    for _ in range(MAX_BATCHES):
        if not ended.exists():  # This is the usual case, and it needs no write lock on SQLite.
            break
        released = hooks.transact(release)
        if released is None:
            break
        moved += released
    return moved


def _release_dependents(parents: list[Job]) -> int:
    """A job that needs a failed parent waits on, since a person may retry that parent."""
    succeeded = [parent.id for parent in parents if parent.state == State.SUCCEEDED]
    cancelled = [parent.id for parent in parents if parent.state == State.CANCELLED]
    is_met = Q(parent__in=succeeded) | Q(needs_success=False)
    links = Dependency.objects.filter(parent__in=parents)
    met = dict(links.filter(is_met).values_list("id", "job_id")[:BATCH])
    # These links stay, so that retrying both jobs runs them in order.
    broken = links.filter(parent__in=cancelled, needs_success=True, job__state=State.WAITING)
    to_cancel = list(broken.values_list("job_id", "parent_id")[:BATCH])

    # Locked first, or two workers that each remove one of a job's last two links would both see the other.
    dependents = Job.objects.filter(id__in=[*met.values(), *dict(to_cancel)])
    list(dependents.select_for_update(no_key=True).order_by("id").values_list("id"))
    Dependency.objects.filter(id__in=met).delete()
    moved = sum(control.cancel(job_id, by=f"{BY_JOB}{parent}") for job_id, parent in dict(to_cancel).items())
    waits_on = Exists(Dependency.objects.filter(job=OuterRef("id")))
    moved += dependents.filter(~waits_on, state=State.WAITING).update(
        state=State.SCHEDULED, run_at=Greatest("run_at", Now())
    )
    if max(len(met), len(to_cancel)) < BATCH:
        Job.objects.filter(id__in=[parent.id for parent in parents]).update(awaited=False)
    return moved


def _within_their_limits() -> int:
    due = Limiter.objects.filter(look_at__lte=Now()).order_by("look_at")
    return sum(map(limits.promote, list(due.values_list("key", flat=True)[:BATCH])))


def _in_resumed_queues() -> int:
    paused, moved, queue = Job.objects.filter(state=State.PAUSED), 0, ""
    # From one queue's name to the next, because DISTINCT would read every paused job at each poll.
    while (
        queue := paused.filter(queue__gt=queue).order_by("queue").values_list("queue", flat=True).first()
        or ""
    ):
        if not PausedQueue.objects.filter(name=queue).exists():
            moved += queueing.queue(paused.filter(queue=queue).order_by(*queueing.QUEUE_ORDER))
    return moved
