from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response

from outbound import operations
from outbound.errors import UnknownUpstream
from outbound.operating.operator_overrides import Mode
from seawall.interfaces.api import OperatorView, Pagination
from seawall.interfaces.api.fields import Input, Word

_CIRCUITS = ["closed", "open", "off", "unknown"]
_MODES = [mode.value for mode in Mode]


class AddressSerializer(serializers.Serializer[Any]):
    url = serializers.CharField(help_text="`(hidden)` if it is a secret.")
    circuit = Word(_CIRCUITS, help_text="`unknown` while Redis does not answer.")
    calls = serializers.IntegerField(allow_null=True, help_text="In the breaker's window.")
    failures = serializers.IntegerField(allow_null=True)


class UpstreamSerializer(AddressSerializer):
    name = serializers.CharField()
    mode = Word(_MODES)
    fault = serializers.CharField(allow_null=True, help_text="The fault that is being injected.")
    fault_ends_in = serializers.IntegerField(allow_null=True, help_text="In seconds.")
    failing = serializers.BooleanField(help_text="Whether the latest attempt failed.")
    successes_in_a_row = serializers.IntegerField(help_text="Of the process that saw the latest one.")
    last_cause = serializers.CharField(allow_null=True, help_text="Why the latest failed attempt failed.")
    last_error = serializers.CharField(allow_null=True)
    last_failure_at = serializers.DateTimeField(allow_null=True)
    last_success_at = serializers.DateTimeField(allow_null=True)
    fallbacks = AddressSerializer(many=True)


class UpstreamFilterSerializer(Input):
    circuit = Word(_CIRCUITS, required=False)
    mode = Word(_MODES, required=False)


class Upstreams(OperatorView, viewsets.GenericViewSet[Any]):
    lookup_field = "name"
    lookup_value_converter = "str"
    serializer_class = UpstreamSerializer
    filter_backends = []
    pagination_class = Pagination

    @extend_schema(parameters=[UpstreamFilterSerializer])
    def list(self, request: Request) -> Response:
        """The declared upstreams, by name."""
        return self.page_of(operations.upstreams(), UpstreamSerializer, UpstreamFilterSerializer)

    def retrieve(self, request: Request, name: str) -> Response:
        """One upstream."""
        return Response(operations.upstream(name))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def open(self, request: Request, name: str) -> Response:
        """Refuse every call to it, until it is reset."""
        return Response(operations.force_open(name, self.actor))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def observe(self, request: Request, name: str) -> Response:
        """Let every call through, whatever its breaker finds, until it is reset."""
        return Response(operations.observe(name, self.actor))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def reset(self, request: Request, name: str) -> Response:
        """Close its circuit, and leave it to the breaker again."""
        return Response(operations.reset(name, self.actor))

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, UnknownUpstream):
            exc = NotFound(str(exc))
        elif isinstance(exc, operations.Refused):
            exc = ValidationError(str(exc))
        return super().handle_exception(exc)
