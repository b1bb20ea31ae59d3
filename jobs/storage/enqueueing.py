"""Writes jobs' rows, and has workers woken once they are committed."""

from collections.abc import Sequence
from datetime import timedelta

from django.db import IntegrityError, transaction
from django.db.models.functions import Now
from django.utils import timezone

from jobs import events
from jobs.definition.options import Options
from jobs.definition.registry import JobDefinition
from jobs.errors import BacklogFull, KeyConflict
from jobs.models import Job, State
from jobs.sql.mapper import Mapper
from jobs.storage import backlog, dependencies, wakeups
from seawall.telemetry import traces

_ROWS = Mapper(Job)


def store(definition: JobDefinition, arguments: str, options: Options) -> Job:
    job = _row(definition, arguments, options)
    # The unique index does not cover a job's former names, so look for the key under those first.
    if job.key and len(definition.names) > 1 and (earlier := _earlier(definition, job)):
        return earlier
    try:
        backlog.admit(job.queue, 1)
        if job.key or job.state == State.WAITING:
            with transaction.atomic():
                _ROWS.insert(job)  # This waits for a concurrent insert with the same key.
                dependencies.add([job], options)
        else:
            _ROWS.insert(job)
    except (IntegrityError, BacklogFull) as error:
        if job.key and (earlier := _earlier(definition, job)):  # A full queue still answers a repeat.
            return earlier
        if not job.key or isinstance(error, BacklogFull):
            raise
        with transaction.atomic():  # The job that had the key has been pruned meanwhile.
            _ROWS.insert(job)
            dependencies.add([job], options)
    transaction.on_commit(lambda: _committed([job]))
    return job


def store_many(definition: JobDefinition, calls: Sequence[str], options: Options) -> list[Job]:
    jobs = [_row(definition, arguments, options) for arguments in calls]
    if jobs:
        backlog.admit(options.queue, len(jobs))
        with transaction.atomic():
            Job.objects.bulk_create(jobs, batch_size=500)
            dependencies.add(jobs, options)
            transaction.on_commit(lambda: _committed(jobs))
    return jobs


def _row(definition: JobDefinition, arguments: str, options: Options) -> Job:
    job = Job(
        name=definition.name,
        queue=options.queue,
        priority=options.priority,
        arguments=arguments,
        key=options.key,
        retries=options.retries,
        retry_delay=options.retry_delay,
        concurrency=options.concurrency,
        state=State.QUEUED,
        trace=traces.saved(),
    )
    if options.rate:
        job.rate_count, job.rate_period = options.rate.count, options.rate.period
    if options.limited:
        template = definition.limit_key
        job.limit_key = options.limit_key or template.filled(
            definition.arguments.decode(arguments).arguments if template.fields else {}
        )
    if options.delay:
        job.state, job.run_at = State.SCHEDULED, Now() + timedelta(seconds=options.delay)
    elif options.run_at and options.run_at > timezone.now():
        job.state, job.run_at = State.SCHEDULED, options.run_at
    if options.after or options.after_ended:
        job.state = State.WAITING
    return job


def _earlier(definition: JobDefinition, job: Job) -> Job | None:
    """The job that has this one's key already."""
    # The exclusion is the condition of the key's index, which is not used without it.
    for earlier in Job.objects.exclude(key="").filter(name__in=definition.names, key=job.key)[:1]:
        decode = definition.arguments.decode
        if earlier.arguments != job.arguments and decode(earlier.arguments) != decode(job.arguments):
            raise KeyConflict(f"{job.name}: this key belongs to job {earlier.id}, which has other arguments.")
        return earlier
    return None


def _committed(jobs: Sequence[Job]) -> None:
    for job in jobs:
        events.enqueued(job=job.name, id=job.id)
    wakeups.send_for(job for job in jobs if job.state == State.QUEUED)
