from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from relay.api.serializers import BacklogFilterSerializer, BacklogSerializer
from relay.deliveries import operations, overview
from seawall.interfaces.api import OperatorView, Pagination

_on_one = extend_schema(request=None, responses=BacklogSerializer)


class Backlogs(OperatorView, viewsets.GenericViewSet[Any]):
    lookup_field = "upstream"
    lookup_value_converter = "str"
    serializer_class = BacklogSerializer
    filter_backends = []
    pagination_class = Pagination

    @extend_schema(parameters=[BacklogFilterSerializer])
    def list(self, request: Request) -> Response:
        """How many of each upstream's deliveries wait, for the upstream or for a person."""
        return self.page_of(overview.backlogs(), BacklogSerializer, BacklogFilterSerializer)

    @_on_one
    def retrieve(self, request: Request, upstream: str) -> Response:
        """One upstream's backlog."""
        return Response(BacklogSerializer(operations.backlog_of(upstream)).data)

    @_on_one
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, upstream: str) -> Response:
        """Send no more deliveries to this upstream. Writes are still stored, and reads go on."""
        return Response(BacklogSerializer(operations.set_paused(upstream, True, self.actor)[0]).data)

    @_on_one
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, upstream: str) -> Response:
        """Send this upstream's deliveries again."""
        return Response(BacklogSerializer(operations.set_paused(upstream, False, self.actor)[0]).data)

    def handle_exception(self, exc: Exception) -> Response:
        is_missing = isinstance(exc, operations.NoSuchUpstream)
        return super().handle_exception(NotFound(str(exc)) if is_missing else exc)
