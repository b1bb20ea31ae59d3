"""Cancels the jobs that have not started in time."""

from functools import partial
from uuid import UUID

from django.db.models import QuerySet
from django.db.models.functions import Now

from jobs import control
from jobs.execution import hooks
from jobs.maintenance.periodic import run_all
from jobs.models import Job
from jobs.states import BY_EXPIRY

BATCH = 1000


def cancel_expired() -> int:
    """A transaction for each, so that one job's failure hook cannot hold up the others."""
    ids = _expired().order_by("expires_at").values_list("id", flat=True)[:BATCH]
    return sum(run_all(*(partial(cancel_if_expired, job_id) for job_id in ids)))


def cancel_if_expired(job_id: UUID) -> bool:
    def cancel() -> bool:
        # A locked row may be taking a new enqueue, and so a new expiry.
        is_expired = _expired().filter(id=job_id).select_for_update(no_key=True, skip_locked=True).exists()
        return is_expired and control.cancel(job_id, by=BY_EXPIRY)

    return _expired().filter(id=job_id).exists() and hooks.transact(cancel)


def _expired() -> QuerySet[Job]:
    """Starting or cancelling a job clears its expiry."""
    return Job.objects.filter(expires_at__lte=Now())
