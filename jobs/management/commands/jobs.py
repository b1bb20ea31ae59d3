import sys
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import UUID

from django.template.defaultfilters import truncatechars

from jobs import overview
from jobs.api.serializers import JobDetailSerializer, JobSerializer, KeyBacklogsSerializer, QueueSerializer
from jobs.api.step_serializers import EmittedSerializer
from jobs.models import Job, Step
from jobs.operating import emitting, key_backlogs, operations, step_reports, timeline
from jobs.operating.selection import PRIORITIES, JobSelection, keys_of
from seawall.config.values import seconds
from seawall.formatting import one_line, plural
from seawall.interfaces import parsing
from seawall.interfaces.backlogs import Backlog
from seawall.interfaces.commands import typed
from seawall.interfaces.commands.history import HistoryCommand
from seawall.interfaces.history.actions import MAX_AT_ONCE, Action
from seawall.interfaces.history.selection import Selection
from seawall.interfaces.history.timeline import TimelineEntry, as_text
from seawall.interfaces.json_input import json_object, json_value, typed_value

MAX_FILE_SIZE = 64 * 1024 * 1024
_ENQUEUE_OPTIONS = (
    *("key", "delay", "run_at", "queue", "priority", "retries"),
    *("order_key", "fair_key", "expires"),
)


class Command(HistoryCommand[Job]):
    help = "Look at jobs and queues, and act on them. Exits with 1 if something asked for could not be done."
    select, noun = JobSelection, "job"

    def add_verbs(self) -> None:
        self.add_list(self.newest)
        self.add_show(self.show)

        enqueue = self.verb(self.enqueue)
        enqueue.add_argument("name", help="the name in the job's declaration")
        enqueue.add_argument(
            "arguments",
            nargs="?",
            type=typed(_arguments),
            default="{}",
            help="""a JSON object such as '{"order_id": 7}', or @FILE, or - for standard input""",
        )
        enqueue.add_argument("--idempotency-key", dest="key", help="the same one again gives the same job")
        when = enqueue.add_mutually_exclusive_group()
        when.add_argument("--delay", type=typed(seconds), metavar="DURATION", help="such as 5m")
        when.add_argument("--run-at", type=typed(parsing.moment), metavar="TIME", help="in ISO 8601")
        enqueue.add_argument("--queue", help="in place of the job's own")
        enqueue.add_argument(
            "--priority", type=str.lower, choices=PRIORITIES, help="in place of the job's own"
        )
        enqueue.add_argument("--retries", type=int, help="in place of the job's own")
        enqueue.add_argument("--order-key", help="jobs with one key run one at a time, in order")
        enqueue.add_argument("--fair-key", help="keys take turns in a queue")
        enqueue.add_argument(
            "--expires",
            type=typed(operations.expiry),
            metavar="WHEN",
            help="cancel it unless it has started by this time, or this long after it is due",
        )

        self.add_action(self.retry).add_argument(
            "--despite-hooks", action="store_true", help="also those whose failure hook has run"
        )
        self.add_action(self.cancel)
        emit = self.verb(self.emit)
        emit.add_argument("event", help="its name, such as paid:7")
        emit.add_argument(
            "value",
            nargs="?",
            type=typed(_value),
            help="""JSON such as '{"cents": 990}', plain words, @FILE, or - for standard input""",
        )
        self.verb(self.queues)
        self.verb(self.keys)
        for switch in (self.pause, self.resume):
            self.verb(switch).add_argument("queue", help="the queue's name")
        self.verb(self.prune).add_argument(
            "--keep", type=typed(seconds), metavar="DURATION", help="in place of jobs.keep_finished"
        )

    def newest(self, json: bool, **options: Any) -> Any:
        """List jobs, newest first."""
        jobs = self.listed(**options)
        if json:
            return JobSerializer(jobs, many=True).data
        suspensions = step_reports.suspensions(jobs)
        return [_row(job, suspensions.get(job.id)) for job in jobs]

    def show(self, id: UUID, json: bool, **_: Any) -> Any:
        """Show a job with its arguments, steps, attempts and result. With --json it has every step."""
        job = self.one(id)
        if json:
            return JobDetailSerializer(job, context={"all_steps": True}).data
        keys = TimelineEntry("Keys", "act", notes=[f"{label}: {key}" for _, label, key in keys_of(job)])
        state = _state(job, step_reports.suspension(job))
        return as_text(f"{job}: {state}, in queue {job.queue}", [keys, *timeline.of(job)])

    def enqueue(self, name: str, arguments: dict[str, Any], json: bool, **options: Any) -> Any:
        """Enqueue a job, and print its id."""
        chosen = {each: options[each] for each in _ENQUEUE_OPTIONS}
        job, is_new = operations.enqueue(name, arguments, self.actor, **chosen)
        if not is_new:
            self.note(operations.why_not_new(job))
        return JobDetailSerializer(job).data if json else str(job.id)

    def retry(self, despite_hooks: bool, **options: Any) -> Any:
        """Run jobs now, with all their retries again. Filters without --state take the failed ones."""
        return self.apply(operations.RETRY_DESPITE_HOOKS if despite_hooks else operations.RETRY, **options)

    def cancel(self, **options: Any) -> Any:
        """Cancel or stop jobs, and their follow-ups. Filters without --state take those yet to end."""
        return self.apply(operations.CANCEL, **options)

    def warning(self, action: Action[Job], selection: Selection[Job]) -> str:
        if action is not operations.CANCEL:
            return ""
        first = list(islice(action.candidates(selection, None), MAX_AT_ONCE + 1))
        warning = operations.undo_warning(first[:MAX_AT_ONCE])
        if len(first) > MAX_AT_ONCE:
            warning += f" Jobs after the first {MAX_AT_ONCE:,} are undone too, if their steps have undo jobs."
        return warning.strip()

    def emit(self, event: str, value: Any, json: bool, **_: Any) -> Any:
        """Emit an event for the jobs that wait for it. If it was emitted before, its first value stands."""
        emitted = emitting.emit(event, value, self.actor)
        return EmittedSerializer(emitted).data if json else one_line(str(emitted))

    def queues(self, json: bool, **_: Any) -> Any:
        """List the queues, with how many jobs each holds and how long its oldest due job has waited."""
        queues = overview.queues()
        return QueueSerializer(queues, many=True).data if json else [_queue_row(each) for each in queues]

    def keys(self, json: bool, **_: Any) -> Any:
        """List the fair keys with the most queued jobs, and the order keys with the most unfinished ones."""
        found = key_backlogs.largest(overview.queues(most=1))
        if json:
            return KeyBacklogsSerializer(found).data
        if found.incomplete:
            self.note(key_backlogs.INCOMPLETE)
        kinds = {"fair": found.fair_keys, "order": found.order_keys}
        return [_key_row(kind, each) for kind, backlogs in kinds.items() for each in backlogs]

    def pause(self, queue: str, json: bool, **_: Any) -> Any:
        """Start no more of a queue's jobs. Running ones finish, and enqueueing goes on."""
        status, changed = operations.set_paused(queue, True, self.actor)
        if status.name not in overview.declared_queues() and not any(status.depth.values()):
            self.note(f"No job is declared for {status.name} or waits in it. See `seawall jobs queues`.")
        said = "is paused" if changed else "was paused already"
        return QueueSerializer(status).data if json else f"The queue {status.name} {said}."

    def resume(self, queue: str, json: bool, **_: Any) -> Any:
        """Let a queue's jobs start again."""
        status, changed = operations.set_paused(queue, False, self.actor)
        said = "is resumed" if changed else "was not paused"
        return QueueSerializer(status).data if json else f"The queue {status.name} {said}."

    def prune(self, keep: float | None, json: bool, **_: Any) -> Any:
        """Delete old succeeded and cancelled jobs. Failed ones stay."""
        deleted = operations.prune(keep, self.actor, bounded=False, progress=self.progress("deleted")).deleted
        return {"deleted": deleted} if json else f"{plural(deleted, 'job')} deleted."


def _arguments(text: str) -> dict[str, Any]:
    return json_object(_read(text) if _is_file(text) else text)


def _value(text: str) -> Any:
    return json_value(_read(text)) if _is_file(text) else typed_value(text)


def _is_file(text: str) -> bool:
    return text == "-" or text.startswith("@")


def _read(text: str) -> bytes:
    with sys.stdin.buffer if text == "-" else Path(text[1:]).expanduser().open("rb") as file:
        if len(content := file.read(MAX_FILE_SIZE + 1)) > MAX_FILE_SIZE:
            raise ValueError(f"there are over {MAX_FILE_SIZE} bytes; store the data and pass its id")
    return content


def _state(job: Job, suspension: Step | None) -> str:
    return ", ".join(filter(None, [job.state, step_reports.note(job, suspension)]))


def _row(job: Job, suspension: Step | None) -> dict[str, Any]:
    return {
        "id": job.id,
        "name": job.name,
        "state": _state(job, suspension),
        "queue": job.queue,
        "attempts": job.attempt,
        "enqueued": job.created_at,
        "error": truncatechars(job.error, 60) or None,
    }


def _key_row(kind: str, backlog: key_backlogs.KeyBacklog) -> dict[str, Any]:
    holder = backlog.holder
    return {
        "kind": kind,
        "key": backlog.key,
        "jobs": backlog.depth,
        "queue": backlog.queue or None,
        "holder": holder and f"{holder} ({holder.state})",
    }


def _queue_row(queue: Backlog) -> dict[str, Any]:
    status = "paused" if queue.paused else "open"
    return {"queue": queue.name, "status": status, **queue.depths, "oldest": queue.oldest}
