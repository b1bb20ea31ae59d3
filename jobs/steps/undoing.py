"""Undo jobs. Each is made ready when its step finishes, so that a process without its code can enqueue it."""

import json
from itertools import pairwise
from typing import Any

from django.db import transaction

from jobs.definition.registry import JobDefinition
from jobs.errors import Fail
from jobs.models import Dependency, Job, State, Step
from jobs.sql import batches
from jobs.storage import enqueueing, lines
from seawall import cancellation

VERSION = 1

_FIELDS = (
    *("name", "arguments", "queue", "priority", "retries", "retry_delay", "fair_key", "line"),
    *("limit_key", "concurrency", "rate_count", "rate_period"),
)


def check(undo: object) -> None:
    """Before the step has its effect."""
    if undo is None:
        return
    if not isinstance(undo, JobDefinition):
        raise Fail(
            "`undo` takes a function that is declared with @job, so that it is retried until it succeeds."
        )
    if not undo.arguments.parameters or len(undo.arguments.required) > 1:
        raise Fail(f"The undo job {undo.name} must take one argument, which is the step's result.")
    if undo.options.debounce is not None or undo.options.expires is not None:
        raise Fail(f"The undo job {undo.name} could be dropped, because it has `debounce` or `expires`.")


def prepared(undo: JobDefinition, result: Any) -> str:
    """Raises `BadArguments`."""
    arguments = undo.arguments.encode_named(
        {next(iter(undo.arguments.required or undo.arguments.parameters)): result}, bytes_as_base64=False
    )
    row = enqueueing.new_row(undo, arguments, undo.options)
    return json.dumps({"v": VERSION, "fields": {name: getattr(row, name) for name in _FIELDS}})


def enqueue(job: Job) -> None:
    """Call it in the transaction that fails or cancels the job. No cap on a backlog refuses these.

    Each waits for the one before it to end in any way, so that one which fails does not strand the others.
    """
    with cancellation.shield():
        steps = Step.objects.filter(job=job, undo_job_id=None).exclude(stored_undo="")
        if not (finished := list(steps.order_by("-position").only("stored_undo"))):
            return
        undos = [
            Job(**json.loads(step.stored_undo)["fields"], state=State.WAITING, trace=job.trace, awaited=True)
            for step in finished
        ]
        undos[0].state, undos[-1].awaited = State.QUEUED, False
        # A failed job still holds back its order key, and cannot be retried, so none may wait behind it.
        holds_its_line = job.line and lines.in_order(job.line).filter(id=job.id).exists()
        for step, undo in zip(finished, undos, strict=True):
            if holds_its_line and undo.line == job.line:
                undo.line = ""
            step.undo_job_id, undo.is_new = undo.id, True
        Job.objects.bulk_create(undos, enqueueing.BATCH)
        links = [Dependency(job=later, parent=first, needs_success=False) for first, later in pairwise(undos)]
        Dependency.objects.bulk_create(links, enqueueing.BATCH)
        batches.update(finished, ["undo_job_id"])
        transaction.on_commit(lambda: enqueueing.announce(undos))


def has_begun(job: Job) -> bool:
    return Step.objects.filter(job=job, undo_job_id__isnull=False).exists()
