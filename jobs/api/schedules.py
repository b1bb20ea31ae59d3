from collections.abc import Callable
from typing import Any

import django_filters
from drf_spectacular.utils import OpenApiExample, extend_schema
from rest_framework import generics, mixins, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from jobs.api import schedule_serializers as shapes
from jobs.api.base import JobsView
from jobs.errors import BacklogFull, JobError
from jobs.models import Schedule
from jobs.models.schedule import Schedules, ScheduleState
from jobs.schedules import operations
from jobs.schedules.errors import BadSchedule, UnknownSchedule
from seawall.interfaces.api import Conflict, Filters, Pagination, answers

_NIGHTLY = {"cron": "0 2 * * *", "timezone": "Europe/Paris"}
_TIMING = OpenApiExample("Nightly", _NIGHTLY, request_only=True)
_SCHEDULE_OR_CONFLICT = answers({200: shapes.ScheduleSerializer}, 409)


class AnyCaseChoiceField(django_filters.fields.ChoiceField):
    def to_python(self, value: Any) -> Any:
        return super().to_python(value).strip().lower()


class AnyCaseChoiceFilter(django_filters.ChoiceFilter):
    field_class = AnyCaseChoiceField


class ScheduleFilter(django_filters.FilterSet):
    state = AnyCaseChoiceFilter(choices=ScheduleState.choices, method="narrow", field_name="in_state")
    job = django_filters.CharFilter(method="narrow", field_name="of_job")
    search = django_filters.CharFilter(
        method="narrow", field_name="containing", help_text="Part of its name, or of its job's."
    )
    declared = AnyCaseChoiceFilter(choices=[("true", "true"), ("false", "false")], method="by_origin")

    def narrow(self, schedules: Schedules, method: str, value: str) -> Any:
        return getattr(schedules, method)(value)

    def by_origin(self, schedules: Schedules, name: str, value: str) -> Schedules:
        return schedules.filter(declared=value == "true")


def _bulk(verb: str) -> Callable[[Any], Any]:
    """Bulk actions are routed under `-`, which cannot be a schedule's name."""

    def decorate(view: Any) -> Any:
        return extend_schema(
            operation_id=f"schedules_{verb}_many",
            request=shapes.ScheduleNamesSerializer,
            responses=shapes.ScheduleTallySerializer,
        )(action(detail=False, methods=["post"], url_path=f"-/{verb}")(view))

    return decorate


class ScheduleViewSet(
    mixins.ListModelMixin, viewsets.ViewSetMixin, JobsView, generics.GenericAPIView[Schedule]
):
    """Schedules enqueue a registered job by the clock."""

    queryset = Schedule.objects.all()
    serializer_class = shapes.ScheduleSerializer
    pagination_class = Pagination
    filter_backends = [Filters]
    filterset_class = ScheduleFilter
    lookup_field = "name"
    lookup_value_regex = "[^/]+"

    def retrieve(self, request: Request, name: str) -> Response:
        """One schedule."""
        return self._show(operations.get(name))

    @extend_schema(
        request=shapes.NewScheduleSerializer,
        examples=[
            OpenApiExample("Nightly", {"name": "nightly", "job": "jobs.prune", **_NIGHTLY}, request_only=True)
        ],
        responses=answers({201: shapes.ScheduleSerializer}, 409),
    )
    def create(self, request: Request) -> Response:
        """Create a schedule for a registered job."""
        schedule = operations.create(**self.read(shapes.NewScheduleSerializer), actor=self.actor)
        return self._show(schedule, status=201, headers={"Location": f"{request.path}{schedule.name}/"})

    @extend_schema(
        request=shapes.ScheduleChangeSerializer, examples=[_TIMING], responses=_SCHEDULE_OR_CONFLICT
    )
    def partial_update(self, request: Request, name: str) -> Response:
        """Change the fields that are given. A schedule that is declared in code answers 409."""
        changes = self.read(shapes.ScheduleChangeSerializer, partial=True)
        return self._show(operations.update(name, **changes, actor=self.actor))

    @extend_schema(responses=answers({204: None}, 409))
    def destroy(self, request: Request, name: str) -> Response:
        """Its jobs stay. A schedule that is declared in code answers 409."""
        operations.delete(name, actor=self.actor)
        return Response(status=204)

    @extend_schema(request=None, responses=_SCHEDULE_OR_CONFLICT)
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, name: str) -> Response:
        """Fire no tick until it is resumed."""
        return self._show(operations.pause(name, actor=self.actor))

    @extend_schema(request=None, responses=_SCHEDULE_OR_CONFLICT)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, name: str) -> Response:
        """Go on from the next tick."""
        return self._show(operations.resume(name, actor=self.actor))

    @extend_schema(request=None, responses=answers({202: shapes.ScheduleRunSerializer}, 409))
    @action(detail=True, methods=["post"])
    def run(self, request: Request, name: str) -> Response:
        """Enqueue its job now."""
        return Response(shapes.ScheduleRunSerializer(operations.run(name, actor=self.actor)).data, status=202)

    @extend_schema(parameters=[shapes.PreviewCountSerializer], responses=shapes.NextRunsSerializer)
    @action(detail=True)
    def preview(self, request: Request, name: str) -> Response:
        """Its next runs, in its time zone."""
        runs = operations.preview(operations.get(name), **self.read_query(shapes.PreviewCountSerializer))
        return Response(shapes.NextRunsSerializer({"next_runs": runs}).data)

    @extend_schema(
        operation_id="schedules_preview_timing",
        request=shapes.SchedulePreviewSerializer,
        examples=[_TIMING],
        responses=shapes.NextRunsSerializer,
    )
    @action(detail=False, methods=["post"], url_path="-/preview")
    def preview_timing(self, request: Request) -> Response:
        """The runs that a schedule would have. Nothing is saved."""
        runs = operations.preview_timing(**self.read(shapes.SchedulePreviewSerializer))
        return Response(shapes.NextRunsSerializer({"next_runs": runs}).data)

    @_bulk("pause")
    def pause_many(self, request: Request) -> Response:
        """Pause up to 1,000 schedules. One that is refused does not stop the others."""
        return self._each(operations.pause)

    @_bulk("resume")
    def resume_many(self, request: Request) -> Response:
        """Resume up to 1,000 schedules. One that is refused does not stop the others."""
        return self._each(operations.resume)

    @_bulk("run")
    def run_many(self, request: Request) -> Response:
        """Run up to 1,000 schedules. One that is refused does not stop the others."""
        return self._each(operations.run)

    @_bulk("delete")
    def delete_many(self, request: Request) -> Response:
        """Delete up to 1,000 schedules. One that is refused does not stop the others."""
        return self._each(operations.delete)

    def handle_exception(self, exc: Exception) -> Any:
        if isinstance(exc, BadSchedule):
            exc = ValidationError({exc.field: [exc.message]})
        elif isinstance(exc, UnknownSchedule):
            exc = NotFound(str(exc))
        elif isinstance(exc, JobError) and not isinstance(exc, BacklogFull):
            exc = Conflict(str(exc))
        return super().handle_exception(exc)

    def _show(self, schedule: Schedule, **response: Any) -> Response:
        return Response(shapes.ScheduleSerializer(schedule).data, **response)

    def _each(self, operation: Callable[..., object]) -> Response:
        tally = operations.each(operation, **self.read(shapes.ScheduleNamesSerializer), actor=self.actor)
        return Response(shapes.ScheduleTallySerializer(tally).data)


_router = SimpleRouter()
_router.register("schedules", ScheduleViewSet, basename="schedule")

router_urls = _router.urls
