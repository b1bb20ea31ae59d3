from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import overview
from jobs.api.base import JobsView
from jobs.api.serializers import QueueFilterSerializer, QueueSerializer
from jobs.operating import operations
from seawall.interfaces import parsing
from seawall.interfaces.api import Pagination

_on_one = extend_schema(request=None, responses=QueueSerializer)


class Queues(JobsView, viewsets.GenericViewSet[Any]):
    lookup_field = "name"
    lookup_value_converter = "str"
    serializer_class = QueueSerializer
    filter_backends = []
    pagination_class = Pagination

    @extend_schema(parameters=[QueueFilterSerializer])
    def list(self, request: Request) -> Response:
        """Each queue that is declared, is paused or has unfinished jobs."""
        return self.page_of(overview.queues(), QueueSerializer, QueueFilterSerializer)

    @_on_one
    def retrieve(self, request: Request, name: str) -> Response:
        """One of the listed queues."""
        queues = {status.name: status for status in overview.queues()}
        if status := queues.get(parsing.spelled_as(name, queues)):
            return Response(QueueSerializer(status).data)
        raise NotFound("No job is declared for this queue or waits in it.")

    @_on_one
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, name: str) -> Response:
        """Start no more of this queue's jobs. Running ones finish, and enqueueing goes on."""
        return Response(QueueSerializer(operations.set_paused(name, True, self.actor)[0]).data)

    @_on_one
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, name: str) -> Response:
        """Let this queue's jobs start again."""
        return Response(QueueSerializer(operations.set_paused(name, False, self.actor)[0]).data)
