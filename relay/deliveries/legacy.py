"""Deliveries of format 1, each of which was sent by a job of its own.

A worker that knows only that format sends a delivery if, under the row's lock, `job_id` is its job's. Senders
claim only rows without one. So moving the id to `former_job_id` hands the delivery over, and the two never
both send it. The job stays until the delivery ends, because cancelling it must still cancel the delivery.
"""

from functools import partial

from django.db import transaction
from django.db.models import Q, QuerySet

from jobs import Snooze, control, current_job, job
from jobs.models import Job
from jobs.models import State as JobState
from relay.deliveries import transitions
from relay.deliveries.states import OPEN, State
from relay.models import OWNED_BY_JOB, Delivery
from relay.routes import delivery_policy
from seawall.sql import batches, clock

BATCH = 200
WAIT = "1d"  # How long a job snoozes. It is woken early when its delivery ends.


def take_over_a_batch() -> int:
    """Skip running jobs, because an older worker may be about to record a failed attempt for one."""
    running = Job.objects.filter(state=JobState.RUNNING).values("id")
    owned = Delivery.objects.filter(OWNED_BY_JOB).exclude(job_id__in=running).order_by("job_id")
    ids = list(owned.values_list("id", flat=True)[:BATCH])
    return _take_over(owned.filter(id__in=ids)) if ids else 0  # An older worker may have begun one since.


@transaction.atomic
def _take_over(deliveries: QuerySet[Delivery]) -> int:
    owned = deliveries.filter(state__in=OPEN, job_id__isnull=False)
    found = list(owned.select_for_update(no_key=True).defer(*Delivery.BULKY).order_by("id"))
    jobs, now = Job.objects.in_bulk([delivery.job_id for delivery in found]), clock.now()
    for delivery in found:
        delivery.job_id, delivery.former_job_id, delivery.run_at = None, delivery.job_id, delivery.due_at
        if (former := jobs.get(delivery.former_job_id)) is None:
            delivery.take_retries_from(delivery_policy(delivery.upstream))
            continue
        delivery.queue, delivery.trace = former.queue, former.trace
        delivery.retries, delivery.retry_delay = former.retries, former.retry_delay
        delivery.failures = former.failures
        delivery.run_at = min(delivery.due_at, now) if delivery.held else former.run_at
    names = ["job_id", "former_job_id", "run_at", "queue", "trace", "retries", "retry_delay", "failures"]
    batches.update(found, names)
    # Wait for the commit to avoid a deadlock: an ending job locks its own row before the delivery's.
    transaction.on_commit(partial(control.set_limits, list(jobs), "relay"))
    return len(found)


@job(name="relay.deliver")
def deliver(delivery_id: str) -> None:
    """Hand a delivery of format 1 over to the senders, and wait until it has ended."""
    if _hand_over(delivery_id).filter(state__in=OPEN).exists():
        raise Snooze(WAIT, refund=True)


@deliver.on_failure
def cancel_with_its_job(delivery_id: str) -> None:
    is_cancelled = Job.objects.filter(id=current_job().id, state=JobState.CANCELLED).exists()
    for delivery in _hand_over(delivery_id).defer(*Delivery.BULKY):
        if is_cancelled:
            transitions.cancel(delivery, transitions.BY_ITS_JOB, [State.PENDING])


@transaction.atomic
def _hand_over(delivery_id: str) -> QuerySet[Delivery]:
    """Hand the delivery to the senders. The result is empty if a replay has detached it from this job."""
    job_id = current_job().id
    delivery = Delivery.objects.filter(Q(job_id=job_id) | Q(former_job_id=job_id), id=delivery_id)
    if _take_over(delivery):
        transitions.rescue(delivery)  # If it is being sent, that was by an earlier attempt of this job.
    return delivery


@job(name="relay.wake", aliases=["relay.apply_caps"])
def no_longer_needed(upstream: str = "") -> None:
    """Do nothing. Stored jobs and schedules may have these names, but senders now apply pauses and caps."""
