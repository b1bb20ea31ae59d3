"""Writes jobs' rows, and has workers woken once they are committed."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from typing import Any

from django.db import transaction
from django.db.models.functions import Now
from django.utils import timezone

from jobs import events
from jobs.config import config
from jobs.definition import key_templates
from jobs.definition.options import Options
from jobs.definition.registry import JobDefinition
from jobs.errors import KeyConflict
from jobs.models import Job, State
from jobs.models.job import debounce_line, order_line
from jobs.sql.mapper import Mapper
from jobs.storage import backlog, debouncing, dependencies, lines, wakeups
from seawall.telemetry import traces

BATCH = 500

_ROWS = Mapper(Job)


def store(definition: JobDefinition, arguments: str, options: Options) -> Job:
    job = new_row(definition, arguments, options, options.key)
    if job.key or job.line or job.state == State.WAITING:
        return store_rows(definition, [job], options)[0]
    backlog.admit(job.queue, 1)
    _insert([job])
    transaction.on_commit(lambda: announce([job]))
    return job


def store_many(
    definition: JobDefinition, calls: Sequence[str], options: Options, keys: Sequence[str] = ()
) -> list[Job]:
    """One job for each call, which it may share with other calls that have the same key."""
    jobs = [
        new_row(definition, call, options, keys[index] if keys else "") for index, call in enumerate(calls)
    ]
    return store_rows(definition, jobs, options) if jobs else []


def store_rows(definition: JobDefinition, jobs: list[Job], options: Options) -> list[Job]:
    with transaction.atomic():
        if options.debounce is not None:
            stored = _debounce(jobs, options)
        elif jobs[0].key:
            stored = _store_once(definition, jobs)
        else:
            _prepare(stored := jobs)
            _insert(jobs)
        distinct = list({job.id: job for job in stored}.values())
        if new := [job for job in distinct if job.is_new]:
            dependencies.add(new, options)
        transaction.on_commit(lambda: announce(distinct))
    return stored


def _debounce(jobs: list[Job], options: Options) -> list[Job]:
    latest = {job.line: job for job in jobs}
    lines.give_places(list(latest.values()))
    taken = debouncing.take_over(list(latest.values()), options)
    if new := [job for job in latest.values() if job.line not in taken]:
        backlog.admit(options.queue, len(new))
        _insert(new)
        debouncing.supersede(*(job.line for job in new))
    return [taken.get(job.line) or latest[job.line] for job in jobs]


def _store_once(definition: JobDefinition, jobs: list[Job]) -> list[Job]:
    """Store the first job with each idempotency key, unless an earlier one has it."""
    # Looking first finds a key under the job's former names too, and lets a full queue answer a repeat.
    looks_first = len(definition.names) > 1 or config().jobs.max_backlog is not None
    found = _by_key(definition, jobs) if looks_first else {}
    for _ in range(2):  # The job that has a key may be pruned between the insert and the lookup.
        first = {job.key: job for job in reversed(jobs) if job.key not in found}
        if not (new := [job for job in jobs if first.get(job.key) is job]):
            break
        _prepare(new)
        # An insert waits for a concurrent one with the same key. The order prevents deadlocks.
        is_single = len(new) == 1 and _is_plain(new[0])
        if is_single and _ROWS.insert(new[0]):
            found[new[0].key], new[0].is_new = new[0], True
            break
        if not is_single:
            Job.objects.bulk_create(sorted(new, key=lambda job: job.key), BATCH, ignore_conflicts=True)
        for key, stored in _by_key(definition, new).items():
            found[key], stored.is_new = stored, stored.id == first[key].id
    decode = definition.arguments.decode
    for job in jobs:
        earlier = found[job.key]
        if earlier.arguments != job.arguments and decode(earlier.arguments) != decode(job.arguments):
            raise KeyConflict(f"{job.name}: this key belongs to job {earlier.id}, which has other arguments.")
    return [found[job.key] for job in jobs]


def _by_key(definition: JobDefinition, jobs: Sequence[Job]) -> dict[str, Job]:
    # The exclusion is the condition of the key's index, which is not used without it.
    keyed = Job.objects.exclude(key="").filter(name__in=definition.names)
    batches = ([job.key for job in jobs[start : start + BATCH]] for start in range(0, len(jobs), BATCH))
    return {job.key: job for keys in batches for job in keyed.filter(key__in=keys)}


def _prepare(jobs: Sequence[Job]) -> None:
    backlog.admit(jobs[0].queue, len(jobs))
    lines.give_places([job for job in jobs if job.line and job.state == State.QUEUED])


def _is_plain(job: Job) -> bool:
    """Whether none of its times is an expression. Plain SQL then stores it in under half the time."""
    return job.expires_at is None and _ROWS.can_insert(job)


def _insert(jobs: Sequence[Job]) -> None:
    if not all(map(_is_plain, jobs)):
        Job.objects.bulk_create(jobs, BATCH)
    elif len(jobs) == 1:
        _ROWS.insert(jobs[0])
    else:
        _ROWS.insert_all(jobs)
    for job in jobs:
        job.is_new = True
        if job.expires_at is not None:
            del job.expires_at  # It is an expression. Django reads it from the row if anyone asks.


def new_row(definition: JobDefinition, arguments: str, options: Options, key: str = "") -> Job:
    values = cache(lambda: definition.arguments.decode(arguments).arguments)

    def filled(template: str) -> str:
        return template and key_templates.filled(template, definition.arguments.parameters, values)

    job = Job(
        name=definition.name,
        queue=options.queue,
        priority=options.priority,
        arguments=arguments,
        key=key,
        retries=options.retries,
        retry_delay=options.retry_delay,
        concurrency=options.concurrency,
        fair_key=filled(options.fair_key) or definition.name,
        state=State.QUEUED,
        trace=traces.saved(),
    )
    if options.rate:
        job.rate_count, job.rate_period = options.rate.count, options.rate.period
    if options.limited:
        job.limit_key = filled(options.limit_key) or definition.name
    if options.order_key:
        job.line = order_line(filled(options.order_key))
    elif options.debounce is not None:
        own = filled(options.debounce_key) or key_templates.fitted(definition.arguments.canonical(arguments))
        job.line = debounce_line(definition.name, own)
    due: Any = None
    if delay := options.delay or options.debounce:
        due = Now() + timedelta(seconds=delay)
    elif options.run_at and options.run_at > timezone.now():
        due = options.run_at
    if due is not None:
        job.state, job.run_at = State.SCHEDULED, due
    if options.expires is not None:
        job.expires_at = options.expiry(Now() if due is None else due)
    if options.after or options.after_ended:
        job.state = State.WAITING
    return job


def announce(jobs: Sequence[Job]) -> None:
    for job in jobs:
        if job.is_new or job.debounce_key:
            (events.enqueued if job.is_new else events.debounced)(job=job.name, id=job.id)
    wakeups.send_for(job for job in jobs if job.state == State.QUEUED)
