import json
from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin import actions
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.defaultfilters import truncatechars
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.html import format_html

from jobs.admin.schedule_form import ScheduleForm
from jobs.errors import JobError
from jobs.models import Schedule
from jobs.models.schedule import ScheduleState
from jobs.schedules import operations
from seawall.formatting import plural, timestamp
from seawall.interfaces.admin import ReadOnlyAdmin

_MAX_REASONS_SHOWN = 10


class StateFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return ScheduleState.choices

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.in_state(self.value()) if self.value() in ScheduleState.values else queryset


class JobFilter(admin.SimpleListFilter):
    title = parameter_name = "job"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        names = Schedule.objects.order_by("job_name").values_list("job_name", flat=True).distinct()
        return [(name, name) for name in names]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        return queryset.of_job(self.value()) if self.value() else queryset


@admin.register(Schedule)
class ScheduleAdmin(ReadOnlyAdmin):
    list_display = ["name", "job_name", "status", "when", "next_run", "last_run"]
    list_filter = [StateFilter, "declared", JobFilter]
    search_fields = ["name", "job_name"]
    change_list_template = "admin/seawall/change_list.html"
    actions = ["pause", "resume", "run", "delete_selected"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.has_operate_permission(request)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_operate_permission(request) and not (obj and obj.declared)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_operate_permission(request) and (obj is None or operations.can_delete(obj))

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        timing = ("Timing", {"fields": ["cron", "every", "timezone", "exclude", "misfire", "overlap"]})
        if obj is None:
            return [(None, {"fields": ["name", "job", "arguments", "paused"]}), timing]
        status = ["status", "last_run", "next_runs"]
        if self.has_change_permission(request, obj):
            return [(None, {"fields": [*status, "job", "arguments"]}), timing]
        return [
            (None, {"fields": [*status, "job_name", "called_with", "declared"]}),
            ("Timing", {"fields": ["when", "excluded", "misfire", "overlap"]}),
        ]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["status", "last_run", "next_runs", "called_with", "when", "excluded"]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        if obj is None or self.has_change_permission(request, obj):
            return ScheduleForm
        return super().get_form(request, obj, change, **kwargs)

    def changeform_view(
        self, request: HttpRequest, object_id: Any = None, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        context = {"can_operate": self.has_operate_permission(request), **(extra_context or {})}
        try:
            return super().changeform_view(request, object_id, form_url, context)
        except JobError as error:  # The form was sound when it was checked.
            self.message_user(request, str(error), messages.ERROR)
            return HttpResponseRedirect(request.get_full_path())

    def save_model(self, request: HttpRequest, obj: Schedule, form: Any, change: bool) -> None:
        actor = request.user.get_username()
        if change:
            operations.update(obj.name, actor=actor, **form.chosen())
        else:
            saved = operations.create(
                form.cleaned_data["name"], actor=actor, paused=obj.paused, **form.chosen()
            )
            obj.id, obj.name = saved.id, saved.name
        if "_run" in request.POST:
            self._each(request, operations.run, Schedule.objects.filter(id=obj.id), done="run now")

    def delete_model(self, request: HttpRequest, obj: Schedule) -> None:
        self.delete_queryset(request, Schedule.objects.filter(id=obj.id))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Schedule]) -> None:
        self._each(request, operations.delete, queryset)

    @admin.display(description="state")
    def status(self, schedule: Schedule) -> str:
        if schedule.state == ScheduleState.BROKEN:
            return format_html("<strong>Broken:</strong> {}", truncatechars(schedule.error, 300))
        return schedule.state.label

    @admin.display(ordering="next_run_at")
    def next_run(self, schedule: Schedule) -> str | None:
        return timestamp(schedule.runs_next_at) if schedule.runs_next_at else None

    @admin.display(ordering="last_run_at")
    def last_run(self, schedule: Schedule) -> str:
        if schedule.last_run_at is None:
            return "not yet"
        url = reverse(
            "admin:seawall_jobs_job_change", args=[schedule.last_job_id], current_app=self.admin_site.name
        )
        return format_html('<a href="{}">{}</a>', url, timestamp(schedule.last_run_at))

    def next_runs(self, schedule: Schedule) -> str:
        try:
            runs = operations.preview(schedule)
        except JobError as error:
            return str(error)
        context = {"runs": runs, "paused": schedule.paused}
        return render_to_string("admin/seawall_jobs/schedule/runs.html", context)

    @admin.display(description="arguments")
    def called_with(self, schedule: Schedule) -> str:
        return json.dumps(schedule.arguments, ensure_ascii=False) if schedule.arguments else "none"

    @admin.display(description="exclude")
    def excluded(self, schedule: Schedule) -> str:
        return ", ".join(schedule.exclude) or "no dates"

    @admin.action(description="Pause selected schedules", permissions=["operate"])
    def pause(self, request: HttpRequest, schedules: QuerySet[Schedule]) -> None:
        self._each(request, operations.pause, schedules, done="paused")

    @admin.action(description="Resume selected schedules", permissions=["operate"])
    def resume(self, request: HttpRequest, schedules: QuerySet[Schedule]) -> None:
        self._each(request, operations.resume, schedules, done="resumed")

    @admin.action(description="Run selected schedules now", permissions=["operate"])
    def run(self, request: HttpRequest, schedules: QuerySet[Schedule]) -> None:
        self._each(request, operations.run, schedules, done="run now")

    @admin.action(description="Delete selected schedules", permissions=["operate"])
    def delete_selected(self, request: HttpRequest, schedules: QuerySet[Schedule]) -> HttpResponse | None:
        """Django's own would refuse them all for one that is declared, and blame the user's permissions."""
        if kept := [one.name for one in schedules.filter(declared=True) if not operations.can_delete(one)]:
            text = f"Declared in code, so not deleted: {truncatechars(', '.join(kept), 300)}."
            self.message_user(request, text, messages.WARNING)
        others = schedules.exclude(name__in=kept)
        return actions.delete_selected(self, request, others) if others else None

    def _each(
        self,
        request: HttpRequest,
        operation: Callable[..., object],
        chosen: QuerySet[Schedule],
        done: str = "",
    ) -> None:
        names = chosen.values_list("name", flat=True)
        tally = operations.each(operation, names, actor=request.user.get_username())
        if done and (count := len(tally.done)):
            self.message_user(request, f"{plural(count, 'schedule')} {done}.", messages.SUCCESS)
        for reason in list(tally.refused.values())[:_MAX_REASONS_SHOWN]:
            self.message_user(request, reason, messages.WARNING)
        if (more := len(tally.refused) - _MAX_REASONS_SHOWN) > 0:
            self.message_user(request, f"{more} more refused.", messages.WARNING)
