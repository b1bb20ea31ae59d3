from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import truncatechars
from django.urls import URLPattern, path
from django.utils.html import format_html

from jobs.admin import filters
from jobs.admin.forms import EmitForm, EnqueueForm, PruneForm
from jobs.api.serializers import JobDetailSerializer
from jobs.config import config
from jobs.definition.registry import find, registry
from jobs.errors import JobError
from jobs.execution import hooks
from jobs.models import PENDING, Job, State, Step
from jobs.operating import emitting, operations, step_reports, timeline
from jobs.operating.selection import JobSelection, keys_of
from jobs.storage import dependencies
from seawall import signatures
from seawall.formatting import as_json, plural, span, timestamp
from seawall.interfaces.admin.history import HistoryAdmin, badge
from seawall.interfaces.history.actions import MAX_AT_ONCE, Action
from seawall.interfaces.history.selection import BadFilter, Selection
from seawall.interfaces.history.timeline import Link


@admin.register(Job)
class JobAdmin(HistoryAdmin[Job]):
    list_display = ["job", "status", "in_queue", "attempts", "created", "last_error"]
    list_filter = filters.FILTERS
    search_help_text = (
        "An id, a key, an awaited event, part of a name, or part of a failed or retrying job's error."
    )
    actions = ["retry", "cancel"]

    select = JobSelection
    open_states = (*PENDING, State.RUNNING)
    verbs = {"retry": operations.RETRY_DESPITE_HOOKS, "cancel": operations.CANCEL}
    consequences = {
        "cancel": (
            "A running job is told to stop. Unless a job's steps have undo jobs, what it has already done "
            "stays done, and it can be retried until it is pruned."
        ),
        "retry": (
            "A retry does not undo what a failure hook did, such as a refund, and the hook runs again if the "
            "job fails again. A hook that has yet to succeed is called off."
        ),
    }

    def link(self, row: Job) -> Link:
        return Link(row.id, row.name, row.state)

    def timeline_context(self, request: HttpRequest, row: Job) -> dict[str, Any]:
        entries = timeline.of(row, with_operators=self.has_operate_permission(request))
        is_open = row.state in self.open_states or timeline.may_change(row)
        step = step_reports.suspension(row)
        return {
            "entries": entries,
            "event": step.name if step and step.kind == Step.Kind.WAIT else "",
            "state_note": step_reports.note(row, step),
            "may_retry": not operations.why_steps_forbid_retry(row),
            "flower": config().jobs.flower_url,
            "is_open": is_open,
            "keys": keys_of(row),
        }

    def annotate(self, rows: Sequence[Any]) -> None:
        suspensions = step_reports.suspensions(rows)
        for row in rows:
            row.state_note = step_reports.note(row, suspensions.get(row.id))

    def needs_confirmation(self, action: Action[Job], selection: Selection[Job]) -> bool:
        return action.verb != "retry" or any(
            map(hooks.have_run, islice(action.targets(selection), MAX_AT_ONCE))
        )

    def warning(self, action: Action[Job], targets: Sequence[Job]) -> str:
        if action.verb == "retry":
            count = sum(map(hooks.have_run, targets))
            return f"The failure hook of {'this job' if len(targets) == 1 else f'{count} of these'} has run."
        undoing = operations.undo_warning(targets)
        if not (others := dependencies.cancelled_with(targets, MAX_AT_ONCE)):
            return undoing
        names = truncatechars(", ".join(dict.fromkeys(job.name for job in others)), 200)
        count_text = plural(len(others), "follow-up job", len(others) >= MAX_AT_ONCE)
        return f"This also cancels {count_text}, which could then never start: {names}. {undoing}".strip()

    def apply(self, request: HttpRequest, action: Action[Job], selection: Selection[Job]) -> None:
        # A job whose hook has run since `needs_confirmation` looked is left alone.
        unconfirmed = action.verb == "retry" and request.POST.get("confirmed") != "yes"
        super().apply(request, operations.RETRY if unconfirmed else action, selection)

    def guards_against_repeats(self, request: HttpRequest) -> bool:
        """The guard writes, and on SQLite it would wait for the very job that is to be cancelled."""
        if request.POST.get("action") != "cancel":
            return True
        with suppress(BadFilter, ValueError):
            return "confirmed" in request.POST and not operations.CANCEL.blocking(self.selected(request))
        return True

    def get_urls(self) -> list[URLPattern]:
        pages = {"enqueue": self.enqueue_view, "emit": self.emit_view, "prune": self.prune_view}
        return [
            *(
                path(f"{name}/", self.operators_only(view), name=f"seawall_jobs_job_{name}")
                for name, view in pages.items()
            ),
            *super().get_urls(),
        ]

    @admin.display(description="job")
    def job(self, job: Job) -> str:
        return job.name

    @admin.display(description="state")
    def status(self, job: Job) -> str:
        if note := getattr(job, "state_note", ""):
            return format_html("{}<br>{}", badge(job.state), note)
        shows_progress = job.state == State.RUNNING and job.progress is not None
        return badge(job.state, f"{job.progress:.0%}" if shows_progress else "")

    @admin.display(description="queue")
    def in_queue(self, job: Job) -> str:
        return job.queue

    def attempts(self, job: Job) -> int:
        return job.attempt

    @admin.display(description="enqueued")
    def created(self, job: Job) -> str:
        return timestamp(job.created_at)

    @admin.display(description="error")
    def last_error(self, job: Job) -> str:
        return truncatechars(job.error, 80)

    @admin.action(description="Retry selected jobs now", permissions=["operate"])
    def retry(self, request: HttpRequest, jobs: QuerySet[Job]) -> HttpResponse | None:
        return self.act(request, operations.RETRY_DESPITE_HOOKS, self.selected(request))

    @admin.action(description="Cancel selected jobs", permissions=["operate"])
    def cancel(self, request: HttpRequest, jobs: QuerySet[Job]) -> HttpResponse | None:
        return self.act(request, operations.CANCEL, self.selected(request))

    def enqueue_view(self, request: HttpRequest) -> HttpResponse:
        form = EnqueueForm(request.POST or None, initial=self._like(request))
        if form.is_valid():
            given: dict[str, Any] = form.cleaned_data | {"arguments": form.cleaned_data["arguments"] or {}}
            try:
                job, is_new = operations.enqueue(actor=request.user.get_username(), **given)
            except JobError as error:
                form.add_error(None, str(error))
            else:
                said = "The job is enqueued." if is_new else operations.why_not_new(job)
                took_effect = is_new or job.debounce_key
                self.message_user(request, said, messages.SUCCESS if took_effect else messages.WARNING)
                return self.redirect("change", job.id)
        calls = [f"{name}{_parameters(registry[name].function)}" for name in sorted(registry)]
        return self.render(request, "enqueue", "Enqueue a job", form=form, calls=calls)

    def emit_view(self, request: HttpRequest) -> HttpResponse:
        job = self.get_object(request, request.GET["job"]) if "job" in request.GET else None
        back = self.redirect("change", job.id) if job else self.redirect("changelist")
        form = EmitForm(request.POST or None, initial={"event": request.GET.get("event")})
        if form.is_valid():
            given = form.cleaned_data
            try:
                emitted = emitting.emit(given["event"], given["value"], request.user.get_username())
            except JobError as error:
                form.add_error(None, str(error))
            else:
                self.message_user(
                    request, str(emitted), messages.SUCCESS if emitted.is_new else messages.WARNING
                )
                return back
        return self.render(request, "emit", "Emit an event", form=form, back=back["Location"])

    def prune_view(self, request: HttpRequest) -> HttpResponse:
        form = PruneForm(request.POST or None)
        if not form.is_valid():
            keep = span(config().jobs.keep_finished)
            return self.render(request, "prune", "Prune finished jobs", form=form, keep=keep)
        pruned = operations.prune(form.cleaned_data["keep"], request.user.get_username())
        more = " More may remain: prune again, or run `seawall jobs prune`." if pruned.more else ""
        self.message_user(request, f"{plural(pruned.deleted, 'job')} deleted.{more}", messages.SUCCESS)
        return self.redirect("changelist")

    def _like(self, request: HttpRequest) -> dict[str, Any]:
        """The form's first values, if it is to repeat an earlier job."""
        job = self.get_object(request, request.GET["like"]) if "like" in request.GET else None
        if job is None:
            return {}
        stored = JobDetailSerializer(job).data
        arguments = as_json(stored["arguments"])
        like = {"name": job.name, "arguments": arguments, "queue": job.queue, "priority": stored["priority"]}
        # A declared key is left to its template, so that it follows any change to the arguments.
        declared = definition.options if (definition := find(job.name)) else None
        keys = {"order_key": job.order_key, "fair_key": "" if job.fair_key == job.name else job.fair_key}
        return like | {option: key for option, key in keys.items() if not getattr(declared, option, "")}


def _parameters(function: Callable[..., Any]) -> str:
    """Without the defaults' values, one of which may be a secret."""
    shown, hints = [], signatures.type_hints(function)  # It leaves out the validators of `Annotated`.
    for each in signatures.signature(function).parameters.values():
        hint = hints.get(each.name, each.empty)
        bare = each.replace(
            default=each.empty, annotation=each.empty if isinstance(hint, Exception) else hint
        )
        shown.append(f"{bare}{'' if each.default is each.empty else ' = …'}")
    return f"({', '.join(shown)})"
