"""Describes the REST views in OpenAPI, with the errors that each can answer."""

from collections.abc import Mapping
from typing import Any

from drf_spectacular.utils import OpenApiResponse
from rest_framework import serializers

from seawall import problems
from seawall.interfaces.api.fields import Input
from seawall.internals.drf_spectacular import HookedSchema

PREFIX = "/api/v1/"

_MEANINGS = {
    400: "The request is not valid.",
    401: "No valid token was sent.",
    403: "The user may not do this.",
    404: "There is no such thing.",
    409: "The present state does not allow it.",
    413: "The body is too large.",
    415: "The body is not JSON.",
    422: "The idempotency key belongs to a different request.",
    503: "The server is busy, or something that it needs is down or full. See `Retry-After`.",
    504: "The request ran out of time.",
}


class ProblemSerializer(serializers.Serializer[Any]):
    """An RFC 9457 problem document."""

    def get_fields(self) -> dict[str, Any]:  # As an attribute, `errors` would hide the serializer's own.
        return {
            "type": serializers.CharField(),
            "title": serializers.CharField(),
            "status": serializers.IntegerField(),
            "code": serializers.CharField(help_text="A stable word for programs to test."),
            "detail": serializers.CharField(help_text="The cause, for a person."),
            "errors": serializers.DictField(
                child=serializers.ListField(child=serializers.CharField()),
                required=False,
                help_text="What is wrong with each field.",
            ),
        }


def answers(successes: Mapping[int, Any], *errors: int) -> dict[Any, Any]:
    """The `responses` of an operation that has errors which `Schema` cannot foresee, such as 409."""
    return dict(successes) | {(status, problems.CONTENT_TYPE): _problem(status) for status in errors}


def _problem(status: int) -> OpenApiResponse:
    return OpenApiResponse(ProblemSerializer, _MEANINGS[status])


class Schema(HookedSchema):
    strict_serializers = (Input,)

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        operation = super().get_operation(*args, **kwargs)
        if operation is None:
            return None
        for parameter in operation.get("parameters", ()):
            if parameter["schema"].get("type") == "string":
                parameter["schema"].setdefault("minLength", 1)
        errors = [400, 401, 403, 503, 504]
        errors += [404] if "{" in self.path else []
        errors += [413, 415] if "requestBody" in operation else []
        implied = {str(it): self.describe_response(_problem(it), it, problems.CONTENT_TYPE) for it in errors}
        operation["responses"] = dict(sorted((implied | operation["responses"]).items()))
        return operation


def only_the_api(endpoints: list[Any], **_: Any) -> list[Any]:
    """A drf-spectacular hook that leaves out the relay's routes, whose schema belongs to the upstreams."""
    return [endpoint for endpoint in endpoints if endpoint[0].startswith(PREFIX)]
