from collections.abc import Callable
from typing import Any, TypeVar
from uuid import UUID

from drf_spectacular.utils import OpenApiExample, OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import overview
from jobs.api import serializers
from jobs.api.base import JobsView
from jobs.api.serializers import CancelledJobSerializer, JobDetailSerializer, JobSelectionSerializer
from jobs.api.step_serializers import StepSerializer
from jobs.models import Job
from jobs.operating import key_backlogs, operations, step_reports
from jobs.operating.selection import BULKY, PRIORITIES, JobFilter, JobSelection
from seawall.interfaces.api import Conflict, Filters, NewestFirst, answers
from seawall.interfaces.api.fields import check_query
from seawall.interfaces.api.history import AppliedSerializer, apply_to_many
from seawall.interfaces.api.listing import Pagination

F = TypeVar("F", bound=Callable[..., Any])

_FAILED_LATELY = OpenApiExample(
    "Failed lately", {"filter": {"state": "failed", "since": "2h"}}, request_only=True
)


def _retry(given: dict[str, Any]) -> operations.JobAction:
    return operations.RETRY_DESPITE_HOOKS if given.get("despite_hooks") else operations.RETRY


def _on_many(verb: str, request: type[JobSelectionSerializer]) -> Callable[[F], F]:
    return extend_schema(
        f"jobs_{verb}_many",
        request=request,
        examples=[_FAILED_LATELY],
        responses=AppliedSerializer,
    )


@extend_schema_view(
    list=extend_schema(
        description="List jobs, newest first.",
        # drf-spectacular would take its type from the column, which holds a number.
        parameters=[
            OpenApiParameter("priority", enum=list(PRIORITIES), description="only jobs of this priority")
        ],
    ),
    retrieve=extend_schema(
        description="A job with its arguments, result, attempts and latest steps.",
    ),
)
class Jobs(JobsView, mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet[Job]):
    queryset = Job.objects.all()
    lookup_field = "id"
    lookup_value_converter = "uuid"
    filter_backends = [Filters]
    filterset_class = JobFilter
    pagination_class = NewestFirst

    def get_serializer_class(self) -> Any:
        return serializers.JobSerializer if self.action == "list" else JobDetailSerializer

    def filter_queryset(self, queryset: Any) -> Any:
        return super().filter_queryset(queryset).defer(*BULKY) if self.action == "list" else queryset

    @extend_schema(
        request=serializers.EnqueueSerializer,
        examples=[OpenApiExample("Later", {"name": "jobs.prune", "delay": "5m"}, request_only=True)],
        responses=answers({200: JobDetailSerializer, 201: JobDetailSerializer}, 422),
    )
    def create(self, request: Request) -> Response:
        """Enqueue a job.

        The answer is 200 with an earlier job if the same call has its idempotency key, or if it was merged
        into a debounced job, which has a `debounce_key`.
        """
        job, is_new = operations.enqueue(actor=self.actor, **self.read(serializers.EnqueueSerializer))
        location = f"{request.path}{job.id}/"
        return Response(JobDetailSerializer(job).data, 201 if is_new else 200, headers={"Location": location})

    @extend_schema(request=serializers.RetrySerializer, responses=answers({200: JobDetailSerializer}, 409))
    @action(detail=True, methods=["post"])
    def retry(self, request: Request, id: UUID) -> Response:
        """Run a job now, with all its retries ahead of it again."""
        has_json = "json" in request.content_type.lower()  # The body is optional, so a form's is ignored.
        return self._apply_to_one(_retry(self.read(serializers.RetrySerializer) if has_json else {}))

    @extend_schema(request=None, responses=answers({200: CancelledJobSerializer}, 409))
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: UUID) -> Response:
        """Cancel a job and its follow-ups. A running one has `cancel_requested` until it has stopped."""
        return self._apply_to_one(operations.CANCEL, CancelledJobSerializer)

    @_on_many("retry", serializers.RetryManySerializer)
    @action(detail=False, methods=["post"], url_path="retry")
    def retry_many(self, request: Request) -> Response:
        """Retry up to 1,000 jobs, oldest first. A filter without a state takes the failed ones."""
        given = self.read(serializers.RetryManySerializer)
        return apply_to_many(_retry(given), JobSelection, given, self.actor)

    @_on_many("cancel", JobSelectionSerializer)
    @action(detail=False, methods=["post"], url_path="cancel")
    def cancel_many(self, request: Request) -> Response:
        """Cancel up to 1,000 jobs. A filter without a state takes those yet to end."""
        return apply_to_many(operations.CANCEL, JobSelection, self.read(JobSelectionSerializer), self.actor)

    @extend_schema(
        request=serializers.PruneSerializer,
        responses=serializers.PrunedSerializer,
    )
    @action(detail=False, methods=["post"])
    def prune(self, request: Request) -> Response:
        """Delete old succeeded and cancelled jobs, for up to ten seconds."""
        pruned = operations.prune(self.read(serializers.PruneSerializer).get("keep"), self.actor)
        return Response(serializers.PrunedSerializer(pruned).data)

    @extend_schema(responses=serializers.KeyBacklogsSerializer)
    @action(detail=False)
    def keys(self, request: Request) -> Response:
        """The fair keys and the order keys with the largest backlogs."""
        return Response(serializers.KeyBacklogsSerializer(key_backlogs.largest(overview.queues(most=1))).data)

    @extend_schema(responses=StepSerializer(many=True))
    @action(detail=True, pagination_class=Pagination, filter_backends=[])
    def steps(self, request: Request, id: UUID) -> Response:
        """List a job's steps in order, with their whole results."""
        check_query(request.query_params, Pagination.parameters)
        job = self.get_object()
        every: Any = range(step_reports.count(job))
        positions = self.paginate_queryset(every)
        found = step_reports.between(job, positions[0], positions[-1] + 1) if positions else []
        return self.get_paginated_response(StepSerializer(found, many=True).data)

    def _apply_to_one(
        self, what: operations.JobAction, answer: type[JobDetailSerializer] = JobDetailSerializer
    ) -> Response:
        applied = what.apply(JobSelection.of([self.kwargs["id"]]), self.actor)
        job = self.get_object()
        if not applied.changed:
            why = next(iter(applied.refused), what.rule)
            raise Conflict(f"The job's state is {job.state}. {why}", "wrong_state")
        return Response(answer(job, context={"applied": applied}).data)
