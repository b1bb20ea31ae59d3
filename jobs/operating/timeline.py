"""A job's history in order, and what it waits for now."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.db.models import Q

from jobs.definition.registry import find
from jobs.models import Attempt, Job, Outcome, PausedQueue, State
from seawall.interfaces.formatting import as_json, span
from seawall.interfaces.history.timeline import Link, TimelineEntry
from seawall.models import AuditRecord
from seawall.processes import workers
from seawall.sql import clock

MAX_ACTIONS = 100
MAX_LINKED = 20
MAX_TEXT_LENGTH = 20_000

_ACTIONS = {"jobs.retry": "Retried by", "jobs.cancel": "Cancelled by"}
_OUTCOMES = {Outcome.CANCELLED.value: "was cancelled", Outcome.SNOOZED.value: "was snoozed"}


def of(job: Job, *, with_operators: bool = True) -> list[TimelineEntry]:
    about_it = Q(target=str(job)) | Q(ids__contains=str(job.id))
    records = (
        AuditRecord.objects.filter(about_it).defer("ids") if with_operators else AuditRecord.objects.none()
    )
    actions = list(records[: MAX_ACTIONS + 1])
    actions, has_earlier_actions = actions[:MAX_ACTIONS], len(actions) > MAX_ACTIONS
    attempts = list(job.attempts.all())
    past = [_attempt(each, is_latest=each is attempts[-1]) for each in attempts]
    past += [
        TimelineEntry(f"{_verb(act, job, attempts)} {act.actor}", "act", act.at)
        for act in actions
        if act.action in _ACTIONS
    ]
    past.sort(key=lambda entry: entry.at or job.created_at)
    by = next((f" by {act.actor}" for act in actions if act.action == "jobs.enqueue"), "")
    arguments = json.loads(job.arguments).get("arguments")
    notes = [] if arguments else ["It has no arguments."]
    if attempts and attempts[0].number > 1:
        notes.append(f"Only its latest {Attempt.KEPT} attempts are kept.")
    if has_earlier_actions:
        notes.append(
            f"Only the latest {MAX_ACTIONS} actions by operators are shown. Audit records has the rest."
        )
    enqueued = TimelineEntry(f"Enqueued{by}", "act", job.created_at, notes, text=_json(arguments or None))
    return [enqueued, *past, _present(job), *_dependents(job)]


def _verb(act: AuditRecord, job: Job, attempts: list[Attempt]) -> str:
    outran = any(it.started_at <= act.at and it.outcome == Outcome.SUCCEEDED for it in attempts)
    is_stopping = job.state == State.RUNNING and job.cancel_requested and act.at >= (job.started_at or act.at)
    return (
        "Asked to stop by"
        if act.action == "jobs.cancel" and (outran or is_stopping)
        else _ACTIONS[act.action]
    )


def _attempt(attempt: Attempt, is_latest: bool) -> TimelineEntry:
    took = span((attempt.finished_at - attempt.started_at).total_seconds())
    return TimelineEntry(
        f"Attempt {attempt.number} {_OUTCOMES.get(attempt.outcome, attempt.outcome)}",
        attempt.outcome,
        attempt.started_at,
        notes=[f"On {attempt.worker}, after {took}.", *filter(None, [attempt.error])],
        text=attempt.traceback,
        folded="" if is_latest else "Traceback",
    )


def _present(job: Job) -> TimelineEntry:
    now, state = clock.now(), job.state
    progress = list(_progress(job))
    if state == State.SUCCEEDED:
        notes = ["It returned nothing." if job.result is None else "It returned:"]
        return TimelineEntry("Succeeded", state, job.finished_at, notes, text=_json(job.result))
    if state in (State.FAILED, State.CANCELLED):
        latest = job.attempts.values_list("error", flat=True).last()
        notes = [job.error] if job.error and job.error != latest else []
        advice = ["It stays until someone retries or cancels it."] if state == State.FAILED else []
        return TimelineEntry(state.capitalize(), state, job.finished_at, [*notes, *progress, *advice])
    if state == State.RUNNING:
        notes = [f"On {job.worker}, for {span((now - (job.started_at or now)).total_seconds())}."]
        if job.cancel_requested:
            notes.append("It has been asked to stop, and may still finish.")
        title = f"Attempt {job.attempt} is running"
        return TimelineEntry(title, state, job.started_at, [*notes, *progress], progress=job.progress)
    if state == State.WAITING:
        parents, more = _linked(Job.objects.filter(dependents__job=job))
        return TimelineEntry("Waits for other jobs", state, notes=more, links=parents)
    notes = [*progress, *_obstacles(job, now)]
    if state == State.SCHEDULED:
        left = (job.run_at - now).total_seconds()
        notes += [f"{job.failures} of its {job.retries + 1} tries are spent."] if job.failures else []
        title = f"Next run in {span(left)}" if left > 0 else f"Overdue by {span(-left)}"
        return TimelineEntry(title, state, job.run_at, notes)
    waits_for = {State.PAUSED.value: "its queue to be resumed", State.BLOCKED.value: "its limit"}
    notes.insert(0, f"Due for {span((now - job.run_at).total_seconds())}.")
    return TimelineEntry(f"Waits for {waits_for.get(state, 'a worker')}", state, notes=notes)


def _progress(job: Job) -> Iterator[str]:
    done = "" if job.progress is None else f"{job.progress:.0%} done"
    if text := ": ".join(filter(None, [done, job.progress_note])):
        yield text


def _obstacles(job: Job, now: datetime) -> Iterator[str]:
    if job.state == State.BLOCKED:
        limits = [f"{job.concurrency} at a time"] if job.concurrency else []
        limits += [f"{job.rate_count} in {span(job.rate_period)}"] if job.rate_period else []
        yield f"{job.limit_key} allows {' and '.join(limits)}."
    if job.state != State.PAUSED and PausedQueue.objects.filter(name=job.queue).exists():
        yield f"The queue {job.queue} is paused."
    if find(job.name) is None:
        yield "This process has no job of this name. It waits for a worker that has."
    if job.run_at <= now and (why := workers.why_unserved(job.queue)):
        yield why
    elif job.state == State.QUEUED:
        yield "Its queue's workers are busy with the jobs ahead of it. Add workers, or raise --concurrency."


def _dependents(job: Job) -> Iterator[TimelineEntry]:
    dependents, more = _linked(Job.objects.filter(dependencies__parent=job))
    if dependents:
        yield TimelineEntry("Other jobs wait for this one", State.WAITING, notes=more, links=dependents)


def _linked(jobs: Any) -> tuple[list[Link], list[str]]:
    found = [Link(*each) for each in jobs.values_list("id", "name", "state")[: MAX_LINKED + 1]]
    return found[:MAX_LINKED], [f"Here are {MAX_LINKED} of them."] if len(found) > MAX_LINKED else []


def _json(value: Any) -> str:
    if value is None:
        return ""
    text = as_json(value)
    if len(text) <= MAX_TEXT_LENGTH:
        return text
    return f"{text[:MAX_TEXT_LENGTH]}\n(`seawall jobs show --json` has the rest.)"
