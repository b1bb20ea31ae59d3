from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import truncatechars
from django.urls import URLPattern, path

from jobs.admin import filters
from jobs.admin.forms import EnqueueForm, PruneForm
from jobs.api.serializers import JobDetailSerializer
from jobs.definition.registry import registry
from jobs.errors import JobError
from jobs.models import PENDING, Job, State
from jobs.operating import operations, timeline
from jobs.operating.selection import JobSelection
from seawall import signatures
from seawall.config import config
from seawall.interfaces.admin.history import HistoryAdmin, badge
from seawall.interfaces.formatting import as_json, plural, span, timestamp
from seawall.interfaces.history.timeline import Link


@admin.register(Job)
class JobAdmin(HistoryAdmin[Job]):
    list_display = ["job", "status", "in_queue", "attempts", "created", "last_error"]
    list_filter = filters.FILTERS
    search_help_text = (
        "An id or idempotency key, part of a name, or part of a failed or retrying job's error."
    )
    actions = ["retry", "cancel"]

    select = JobSelection
    open_states = (*PENDING, State.RUNNING)
    verbs = {"retry": operations.RETRY, "cancel": operations.CANCEL}
    consequences = {
        "cancel": (
            "A running job is told to stop, and what it has already done stays done. "
            "A cancelled job can be retried until it is pruned."
        )
    }

    def link(self, row: Job) -> Link:
        return Link(row.id, row.name, row.state)

    def timeline_context(self, request: HttpRequest, row: Job) -> dict[str, Any]:
        entries = timeline.of(row, with_operators=self.has_operate_permission(request))
        return {"entries": entries, "flower": config().jobs.flower_url}

    def get_urls(self) -> list[URLPattern]:
        pages = [("enqueue/", self.enqueue_view, "enqueue"), ("prune/", self.prune_view, "prune")]
        return [
            *(
                path(at, self.operators_only(view), name=f"seawall_jobs_job_{name}")
                for at, view, name in pages
            ),
            *super().get_urls(),
        ]

    @admin.display(description="job")
    def job(self, job: Job) -> str:
        return job.name

    @admin.display(description="state")
    def status(self, job: Job) -> str:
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
        return self.act(request, operations.RETRY, self.selected(request))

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
                said = "The job is enqueued." if is_new else "Nothing was added: this job has that key."
                self.message_user(request, said, messages.SUCCESS if is_new else messages.WARNING)
                return self.redirect("change", job.id)
        calls = [f"{name}{_parameters(registry[name].function)}" for name in sorted(registry)]
        return self.render(request, "enqueue", "Enqueue a job", form=form, calls=calls)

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
        return {"name": job.name, "arguments": arguments, "queue": job.queue, "priority": stored["priority"]}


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
