"""The entries that steps add to a job's timeline."""

import re
from collections.abc import Iterator
from datetime import datetime

from django.db.models import Count

from jobs.models import Job, State, Step
from jobs.operating import step_reports
from jobs.operating.step_reports import StepReport, Undo
from jobs.states import ENDED
from jobs.steps import undoing
from seawall.formatting import as_json, plural, span, timestamp
from seawall.interfaces.history.timeline import Link, TimelineEntry

MAX_LINKED = 20
MAX_INLINE_LENGTH = 100

_COLOURS = {"sleeping": "waiting", "timed_out": "failed", "unfinished": "cancelled"}


def past(job: Job, suspension: Step | None) -> list[TimelineEntry]:
    """The step in which the job is suspended is left to `suspended`."""
    steps = step_reports.latest(job)
    entries = [_step(step) for step in steps if not (suspension and step.position == suspension.position)]
    if steps and (earlier := steps[0].position):
        title = f"{plural(earlier, 'earlier step')} {'is' if earlier == 1 else 'are'} left out"
        notes = [f"`seawall jobs show {job.id} --json` has every step, and so has the REST API."]
        entries.insert(0, TimelineEntry(title, "act", notes=notes))
    return entries


def suspended(step: Step, now: datetime) -> TimelineEntry:
    assert step.wake_at is not None
    when = f"in {span((step.wake_at - now).total_seconds())}, at {timestamp(step.wake_at)}"
    if step.kind == Step.Kind.WAIT:
        title, note = (
            f"Waits for the event {step.name}",
            f"It goes on once that is emitted, or times out {when}.",
        )
    else:
        title, note = f"Sleeps in {step.name}", f"It wakes {when}."
    return TimelineEntry(f"Step {step.position + 1}: {title}", State.WAITING, step.started_at, [note])


def advice(job: Job) -> list[str]:
    """What an operator can do about a failed job."""
    if job.needs_operator:
        undone = step_reports.to_undo([job]).count()
        effect = f", which undoes {plural(undone, 'step')}" if undone else ""
        return [
            "Nothing has been undone, and no failure hook has run.",
            "To let it go on, deploy code that fixes what the error names, and then retry it.",
            f"To give up, cancel it{effect}.",
        ]
    if undoing.has_begun(job):
        return ["It stays until someone cancels it."]
    if step_reports.undone_by(job):
        return ["Its step has not been undone. Retry it, or undo the step by hand and then cancel it."]
    return ["It stays until someone retries or cancels it."]


def origin(job: Job) -> Iterator[TimelineEntry]:
    if step := step_reports.undone_by(job):
        link = Link(step.job.id, step.job.name, step.job.state)
        yield TimelineEntry(
            f"Undoes step {step.position + 1}, {step.name}, of this job:", "act", links=[link]
        )


def undoing_of(job: Job) -> Iterator[TimelineEntry]:
    if not (job.has_ended and undoing.has_begun(job)):
        return
    undos = step_reports.undo_jobs(job.id)
    counts = dict(undos.order_by("state").values_list("state").annotate(Count("id")))
    if State.FAILED in counts:
        title, kind = "Its undoing has failed", State.FAILED
    elif counts.keys() - set(ENDED):
        title, kind = "It is being undone", State.RUNNING
    elif State.CANCELLED in counts:
        title, kind = "Some of its undoing was cancelled", State.CANCELLED
    elif not counts:  # They are pruned, so it is not known whether they succeeded or were cancelled.
        title, kind = "Its undoing has ended", State.CANCELLED
    else:
        title, kind = "It has been undone", State.SUCCEEDED
    tally = ", ".join(f"{number:,} {state}" for state, number in counts.items())
    notes = ["This job cannot be retried, because it would skip the steps that are undone."]
    notes.append(f"Its undo jobs: {tally}." if tally else "Its undo jobs have been pruned.")
    failed = undos.filter(state=State.FAILED).values_list("id", "name", "state")[:MAX_LINKED]
    if counts.get(State.FAILED, 0) > MAX_LINKED:
        notes.append(f"`seawall jobs list --undoes {job.id}` has those that are left out here.")
    if State.FAILED in counts:
        notes.append("A step stays in effect until someone retries its failed undo job:")
    yield TimelineEntry(title, kind, notes=notes, links=[Link(*each) for each in failed])


def _step(step: StepReport) -> TimelineEntry:
    title, notes = _story(step)
    text = "" if step.result is None else as_json(step.result)
    label = "Value" if step.kind == Step.Kind.WAIT else "Result"
    line = re.sub(r"\n *", " ", text)
    if line and len(line) <= MAX_INLINE_LENGTH and "`" not in line:
        notes.append(f"{label}: `{line}`")
        text = ""
    if step.result_omitted:
        notes.append("Its result is too large for this page. `seawall jobs show --json` has it.")
    undo = step.undo
    return TimelineEntry(
        f"Step {step.position + 1}: {title}",
        _COLOURS.get(step.state, step.state),
        step.started_at,
        [*notes, *([_undo_note(undo)] if undo else [])],
        [Link(undo.id, undo.name, undo.state)] if undo and undo.id and undo.state else [],
        text,
        folded=label,
    )


def _story(step: StepReport) -> tuple[str, list[str]]:
    took = span(step.duration or 0)
    until = timestamp(step.wake_at) if step.wake_at else ""
    match step.kind, step.state:
        case "run", "succeeded":
            return step.name, [f"It took {took}."]
        case "run", "failed":
            return f"{step.name} raised an error", [step.error]
        case "run", "running":
            return f"{step.name} is running", []
        case "run", _:
            return f"{step.name} did not finish", ["It has no result, but may have had its effect."]
        case "sleep", "succeeded":
            return f"Slept in {step.name}", [f"It went on after {took}."]
        case "sleep", _:
            return f"Began to sleep in {step.name}", [f"The sleep was set to end at {until}."]
        case _, "succeeded":
            return f"Received the event {step.name}", [f"It had waited {took}."]
        case _, "timed_out":
            return f"The wait for the event {step.name} timed out", [f"It had waited {took}."]
    return f"Began to wait for the event {step.name}", [f"The wait was set to time out at {until}."]


def _undo_note(undo: Undo) -> str:
    if undo.id is None:
        return f"It has not been undone. Its undo job would be {undo.name}."
    return "Its undo job:" if undo.state else f"Its undo job {undo.name} has ended, and has been pruned."
