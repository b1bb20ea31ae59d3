from drf_spectacular.utils import OpenApiExample, extend_schema
from rest_framework import viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from jobs.api.base import JobsView
from jobs.api.step_serializers import EmitSerializer, EmittedSerializer
from jobs.config import config
from jobs.operating import emitting
from seawall.interfaces.api import answers


class Events(JobsView, viewsets.ViewSet):
    @property
    def largest_body(self) -> int:
        return super().largest_body + 2 * max(
            0, config().jobs.max_result_size - config().jobs.max_arguments_size
        )

    @extend_schema(
        request=EmitSerializer,
        examples=[OpenApiExample("Paid", {"name": "paid:7", "value": {"cents": 990}}, request_only=True)],
        responses=answers({200: EmittedSerializer, 201: EmittedSerializer}),
    )
    def create(self, request: Request) -> Response:
        """Emit an event for jobs' steps. The answer is 200 with its first value if it was emitted before."""
        given = self.read(EmitSerializer)
        emitted = emitting.emit(given["name"], given.get("value"), self.actor)
        return Response(EmittedSerializer(emitted).data, 201 if emitted.is_new else 200)
