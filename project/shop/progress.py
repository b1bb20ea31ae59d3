"""Shows how far the latest checkouts have come."""

from typing import Any

from django.http import HttpRequest, JsonResponse
from django.urls import reverse
from django.views.decorators.http import require_safe

from jobs.models import Job
from project.shop.checkout import SKU
from project.shop.models import Payment, Stock

SHOWN = 3


@require_safe
def checkouts(request: HttpRequest) -> JsonResponse:
    payments = list(Payment.objects.order_by("-pk")[:SHOWN])
    # A payment that is older than checkouts has no job, and nor has one whose job has been pruned.
    jobs = Job.objects.in_bulk([it.job_id for it in payments if it.job_id])
    shown = [_checkout(it, jobs[it.job_id]) for it in payments if it.job_id in jobs]
    return JsonResponse({"in_stock": Stock.objects.get(sku=SKU).units, "checkouts": shown})


def _checkout(payment: Payment, job: Job) -> dict[str, Any]:
    steps = list(job.steps.all())
    undos = Job.objects.in_bulk([it.undo_job_id for it in steps if it.undo_job_id])
    is_waiting = not job.has_ended and any(it.kind == "wait" and not it.finished_at for it in steps)
    return {
        "payment": payment.pk,
        "status": payment.status,
        "state": job.state,
        "error": job.error,
        "has_ended": all(it.has_ended for it in [job, *undos.values()]),
        "job_url": reverse("admin:seawall_jobs_job_change", args=[job.pk]),
        "confirm_url": reverse("shop:confirm-api", args=[payment.pk]) if is_waiting else None,
        "steps": [_step(it, job, undos.get(it.undo_job_id)) for it in steps],
    }


def _step(step: Any, job: Job, undo: Job | None) -> dict[str, Any]:
    if step.finished_at:
        state = "timed out" if step.timed_out else "done"
    elif step.error:
        state = "failed"
    elif job.has_ended:
        state = "stopped"
    else:
        state = "running" if step.kind == "run" else "waits until"
    return {
        "name": step.name,
        "state": state,
        "at": step.finished_at or (step.wake_at if state == "waits until" else step.started_at),
        "undo": f"{undo.name} {undo.state}" if undo else "",
    }
