"""Calls the failure hooks that are still owed, because they raised or their job was unknown."""

from datetime import timedelta
from functools import partial

from django.db.models import QuerySet
from django.db.models.functions import Now

from jobs.definition.registry import known_names
from jobs.execution import hooks
from jobs.maintenance.periodic import run_all
from jobs.models import HookCall, Job

BATCH = 500


def retry_due() -> int:
    """Returns how many calls were made."""
    return sum(run_all(*(partial(retry, call) for call in due()[:BATCH])))


def due(ahead: timedelta = timedelta()) -> QuerySet[HookCall]:
    calls = HookCall.objects.filter(retry_at__lte=Now() + ahead, job__name__in=known_names())
    return calls.order_by("retry_at").only("job_id", "name", "retry_at")


def retry(seen: HookCall) -> bool:
    """False if another worker has made this call, or an operator has retried its job."""

    def write() -> bool:
        job = Job.objects.select_for_update(no_key=True, skip_locked=True).filter(id=seen.job_id).first()
        owed = HookCall.objects.filter(id=seen.id, retry_at__isnull=False).first() if job else None
        if job is None or owed is None or owed.retry_at != seen.retry_at:
            return False
        hooks.call_again(job, owed)
        return True

    return hooks.transact(write)
