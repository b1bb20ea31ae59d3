"""A job's history in order, and what it waits for now."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q

from jobs.definition.registry import find
from jobs.models import Attempt, HookCall, Job, Outcome, PausedQueue, State, Step
from jobs.operating import holds, step_reports, step_timeline
from jobs.states import BY_JOB, BY_OPERATOR, BY_SUCCESSOR, ENDED
from jobs.storage import dependencies
from seawall.formatting import as_json, plural, span, timestamp
from seawall.interfaces.history.timeline import Link, TimelineEntry
from seawall.models import AuditRecord
from seawall.processes import workers
from seawall.sql import clock

MAX_ACTIONS = 100
MAX_LINKED = 20
MAX_HELD_COUNTED = 1000
MAX_TEXT_LENGTH = 20_000

_ACTIONS = {"jobs.retry": "Retried by", "jobs.cancel": "Cancelled by"}
_OUTCOMES = {Outcome.CANCELLED.value: "was cancelled", Outcome.SNOOZED.value: "was snoozed"}
_WHY_NOT_ENDED = {
    State.WAITING.value: "is about to be queued",
    State.QUEUED.value: "waits for a worker",
    State.PAUSED.value: "waits for its queue to be resumed",
    State.BLOCKED.value: "waits for its limit",
    State.RUNNING.value: "is running",
    State.FAILED.value: "has failed, and keeps the key until someone retries or cancels it",
}


def of(job: Job, *, with_operators: bool = True) -> list[TimelineEntry]:
    about_it = Q(target=str(job)) | Q(ids__contains=str(job.id))
    records = (
        AuditRecord.objects.filter(about_it).defer("ids") if with_operators else AuditRecord.objects.none()
    )
    actions = list(records[: MAX_ACTIONS + 1])
    actions, has_earlier_actions = actions[:MAX_ACTIONS], len(actions) > MAX_ACTIONS
    attempts = list(job.attempts.all())
    # The entry of a cancelled job's state says who cancelled it, so that action needs no entry of its own.
    is_final = job.state == State.CANCELLED and job.cancelled_by.startswith(BY_OPERATOR)
    final = actions[0] if is_final and actions and actions[0].action == "jobs.cancel" else None
    suspension = step_reports.suspension(job)
    past = step_timeline.past(job, suspension)
    # An attempt's outcome comes after the steps that led to it.
    past += [_attempt(each, each is attempts[-1], at_its_end=bool(past or suspension)) for each in attempts]
    past += [
        TimelineEntry(f"{_verb(act, job, attempts)} {act.actor}", "act", act.at)
        for act in actions
        if act.action in _ACTIONS and act is not final
    ]
    calls = list(job.hook_calls.all())
    ran = [_hook_ran(call) for call in calls if call.succeeded_at]
    latest = ran if job.state in (State.FAILED, State.CANCELLED) else []
    latest = [entry for entry in latest if entry.at and job.finished_at and entry.at >= job.finished_at]
    past += [entry for entry in ran if entry not in latest]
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
    if suspension:
        present = _suspended(job, suspension)
    else:
        present = _cancelled(job, with_operators) if job.state == State.CANCELLED else _present(job)
    owed = [_hook_owed(call, call.retry_at) for call in calls if call.retry_at]
    after = [*step_timeline.undoing_of(job), *latest, *owed, *_held_back(job), *_dependents(job)]
    return [*step_timeline.origin(job), enqueued, *past, present, *after]


def may_change(job: Job) -> bool:
    """Whether the timeline of a job that has ended still has something that is under way."""
    waiting = job.dependents.filter(job__state=State.WAITING)
    undos = step_reports.undo_jobs(job.id).exclude(state__in=ENDED)
    return waiting.exists() or undos.exists() or job.hook_calls.exclude(retry_at=None).exists()


def _hook_ran(call: HookCall) -> TimelineEntry:
    notes = [f"It had raised {plural(call.failures, 'time')}."] if call.failures and not call.retry_at else []
    return TimelineEntry(f"The failure hook {call.name} ran", State.SUCCEEDED, call.succeeded_at, notes)


def _hook_owed(call: HookCall, retry_at: datetime) -> TimelineEntry:
    if call.name == HookCall.ALL:
        return TimelineEntry("Any failure hooks wait for a worker that knows this job", State.WAITING)
    left = (retry_at - clock.now()).total_seconds()
    when = f"in {span(left)}" if left > 0 else "as soon as it can"
    notes = [call.error, f"A worker calls it again {when}, and until it succeeds."]
    title = f"The failure hook {call.name} has raised {plural(call.failures, 'time')}"
    return TimelineEntry(title, State.FAILED, notes=notes, text=call.traceback, folded="Traceback")


def _cancelled(job: Job, with_operators: bool) -> TimelineEntry:
    by, entry = job.cancelled_by, _present(job)
    if by.startswith(BY_OPERATOR):
        by = by.removeprefix(BY_OPERATOR) if with_operators else "an operator"
    title = f"Cancelled by {by}" if by else entry.title
    links, notes = _linked(dependencies.cancelled_parents(job))
    if links:
        notes.append("It cannot be retried while a job that it needs is cancelled:")
    if re.fullmatch(BY_JOB + "[0-9a-f-]{36}", by):
        title = "Cancelled with a job that it needed"
        notes += [] if links else [f"That was {by}."]
    if by == BY_SUCCESSOR:
        newer = Job.objects.exclude(line="").filter(line=job.line, id__gt=job.id).order_by("id")
        links = [_link(each) for each in newer.only("name", "state")[:1]]
        notes.append("No failure hook was called for this.")
    return replace(entry, title=title, notes=[*entry.notes, *notes], links=links)


def _verb(act: AuditRecord, job: Job, attempts: list[Attempt]) -> str:
    outran = any(it.started_at <= act.at and it.outcome == Outcome.SUCCEEDED for it in attempts)
    is_stopping = job.state == State.RUNNING and job.cancel_requested and act.at >= (job.started_at or act.at)
    return (
        "Asked to stop by"
        if act.action == "jobs.cancel" and (outran or is_stopping)
        else _ACTIONS[act.action]
    )


def _attempt(attempt: Attempt, is_latest: bool, at_its_end: bool) -> TimelineEntry:
    took = span((attempt.finished_at - attempt.started_at).total_seconds())
    return TimelineEntry(
        f"Attempt {attempt.number} {_OUTCOMES.get(attempt.outcome, attempt.outcome)}",
        attempt.outcome,
        attempt.finished_at if at_its_end else attempt.started_at,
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
        advice = step_timeline.advice(job) if state == State.FAILED else []
        title = "Stopped for an operator" if job.needs_operator else state.capitalize()
        return TimelineEntry(title, state, job.finished_at, [*notes, *progress, *advice])
    if state == State.RUNNING:
        notes = [f"On {job.worker}, for {span((now - (job.started_at or now)).total_seconds())}."]
        if job.cancel_requested:
            notes.append("It has been asked to stop, and may still finish.")
        title = f"Attempt {job.attempt} is running"
        return TimelineEntry(title, state, job.started_at, [*notes, *progress], progress=job.progress)
    entry = _pending(job, now, progress)
    return replace(entry, notes=[*_deadlines(job, now), *entry.notes])


def _suspended(job: Job, step: Step) -> TimelineEntry:
    now = clock.now()
    entry = step_timeline.suspended(step, now)
    return replace(entry, notes=[*entry.notes, *_progress(job), *_obstacles(job, now)])


def _pending(job: Job, now: datetime, progress: list[str]) -> TimelineEntry:
    state = job.state
    if state == State.WAITING and job.place is None:
        parents, more = _linked(Job.objects.filter(dependents__job=job))
        return TimelineEntry("Waits for other jobs", state, notes=more, links=parents)
    holder = holds.holder_of(job)
    held, links = ([_held(holder, now)], [_link(holder)]) if holder else ([], [])
    if state == State.WAITING or (holder and state == State.QUEUED):
        notes = held or ["The jobs ahead of it have ended, and a worker will queue it."]
        return TimelineEntry("Waits for its turn", state, notes=[*progress, *notes], links=links)
    notes = [*progress, *_obstacles(job, now)]
    if state == State.SCHEDULED:
        left = (job.run_at - now).total_seconds()
        notes += [f"{job.failures} of its {job.retries + 1} tries are spent."] if job.failures else []
        title = f"Next run in {span(left)}" if left > 0 else f"Overdue by {span(-left)}"
        return TimelineEntry(title, state, job.run_at, [*notes, *held], links)
    waits_for = {State.PAUSED.value: "its queue to be resumed", State.BLOCKED.value: "its limit"}
    notes.insert(0, f"Due for {span((now - job.run_at).total_seconds())}.")
    return TimelineEntry(f"Waits for {waits_for.get(state, 'a worker')}", state, None, [*notes, *held], links)


def _key(job: Job) -> str:
    return f"the order key {job.order_key}" if job.order_key else f"the debounce key {job.debounce_key}"


def _held(holder: Job, now: datetime) -> str:
    if step := step_reports.suspension(holder):
        why = step_reports.activity(step)
    elif holder.state == State.SCHEDULED:
        left = (holder.run_at - now).total_seconds()
        when = f"in {span(left)}" if left > 0 else "as soon as it can"
        why = f"{'is retried' if holder.failures or holder.crashes else 'runs'} {when}"
    elif holder.state == State.QUEUED and PausedQueue.objects.filter(name=holder.queue).exists():
        why = _WHY_NOT_ENDED[State.PAUSED]
    else:
        why = _WHY_NOT_ENDED[holder.state]
    unserved = workers.why_unserved(holder.queue) if holder.state == State.QUEUED else ""
    return f"It is behind the job that holds {_key(holder)}. That job {why}. {unserved}".strip()


def _held_back(job: Job) -> Iterator[TimelineEntry]:
    behind = holds.held_by(job)
    if count := len(behind.values_list("place")[: MAX_HELD_COUNTED + 1]):
        how_many = plural(min(count, MAX_HELD_COUNTED), "job", count > MAX_HELD_COUNTED)
        links = [_link(each) for each in behind.only("name", "state")[:1]]
        title = f"Holds back {how_many} with {_key(job)}"
        yield TimelineEntry(title, State.WAITING, notes=["The next in line is:"], links=links)


def _deadlines(job: Job, now: datetime) -> Iterator[str]:
    if job.debounce_key and job.started_at is None and job.place is not None:
        yield f"Another enqueue with its debounce key replaces its arguments{_postponement(job, now)}."
    if job.expires_at and job.expires_at > now:
        left = span((job.expires_at - now).total_seconds())
        yield f"It expires in {left}, at {timestamp(job.expires_at)}, unless it has started by then."
    elif job.expires_at:
        yield f"It expired at {timestamp(job.expires_at)}, so it will not start. A worker will cancel it."


def _postponement(job: Job, now: datetime) -> str:
    """The row does not hold the debounce's periods, so only those of the job's declaration are known."""
    definition = find(job.name)
    if definition is None or definition.options.debounce is None:
        return ", and may postpone it"
    if not definition.options.debounce:
        return ""
    if definition.options.max_debounce is None:
        return ", and postpones it"
    latest = job.created_at + timedelta(seconds=definition.options.max_debounce)
    if job.run_at > latest:  # An enqueue has chosen other periods.
        return ", and may postpone it"
    return f", and postpones it until {timestamp(latest)} at the latest" if latest > now else ""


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
    titles = {State.WAITING: "Other jobs wait for this one", State.CANCELLED: "Jobs that were to follow it"}
    for state, title in titles.items():
        dependents, more = _linked(Job.objects.filter(dependencies__parent=job, state=state))
        if dependents:
            yield TimelineEntry(title, state, notes=more, links=dependents)


def _link(job: Job) -> Link:
    return Link(job.id, job.name, job.state)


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
