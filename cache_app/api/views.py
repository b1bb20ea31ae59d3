from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from cache_app import operations
from cache_app.api import serializers as shapes
from seawall.interfaces.api import OperatorView, answers


class Stats(OperatorView):
    @extend_schema(responses=shapes.CacheStatsSerializer)
    def get(self, request: Request) -> Response:
        """Counts summed over all processes, since Redis was last empty."""
        return Response(operations.stats())


class Inspect(OperatorView):
    @extend_schema(
        parameters=[shapes.CacheKeySerializer], responses=answers({200: shapes.CacheEntrySerializer}, 404)
    )
    def get(self, request: Request) -> Response:
        """Everything about an entry but its value."""
        try:
            return Response(operations.inspect(self.read_query(shapes.CacheKeySerializer)["key"]))
        except operations.NoSuchEntry as error:
            raise NotFound(str(error)) from error


class Delete(OperatorView):
    @extend_schema(request=shapes.CacheKeysSerializer, responses=shapes.CacheDeletedSerializer)
    def post(self, request: Request) -> Response:
        """Delete entries by key."""
        return Response(operations.delete(self.read(shapes.CacheKeysSerializer)["keys"], self.actor))


class Invalidate(OperatorView):
    @extend_schema(request=shapes.CacheTagsSerializer, responses=shapes.CacheInvalidatedSerializer)
    def post(self, request: Request) -> Response:
        """Invalidate every entry that has one of these tags."""
        return Response(operations.invalidate(self.read(shapes.CacheTagsSerializer)["tags"], self.actor))


class Clear(OperatorView):
    @extend_schema(request=None, responses=shapes.CacheClearedSerializer)
    def post(self, request: Request) -> Response:
        """Invalidate every entry."""
        return Response(operations.clear(self.actor))
