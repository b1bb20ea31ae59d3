from collections.abc import Callable, Sequence
from typing import IO, Any

from rest_framework import exceptions, views
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import JSONParser
from rest_framework.permissions import BasePermission
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import Serializer

from seawall.interfaces.api.authentication import AcceptsTokens
from seawall.interfaces.api.errors import TooLarge, exception_handler
from seawall.interfaces.api.fields import check_query
from seawall.interfaces.api.listing import Pagination
from seawall.interfaces.api.schema import Schema
from seawall.interfaces.json_input import json_object
from seawall.operators import is_operator


class IsOperator(BasePermission):
    message = "This is for operators. Create a token with `seawall token create NAME --operator`."

    def has_permission(self, request: Request, view: views.APIView) -> bool:
        return is_operator(request.user)


class _Parser(JSONParser):
    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        largest = parser_context["view"].largest_body
        if len(body := stream.read(largest + 1)) > largest:
            raise TooLarge(f"The body may have up to {largest} bytes.")
        try:
            return json_object(body)
        except ValueError as error:
            raise exceptions.ParseError(str(error)) from None


class _Renderer(JSONRenderer):
    ensure_ascii = True  # A job's result may hold a lone surrogate, which UTF-8 cannot.


class _OneFormat(DefaultContentNegotiation):
    """There is nothing to choose between, so `Accept` is not read."""

    def select_renderer(self, request: Request, renderers: Any, format_suffix: str | None = None) -> Any:
        return renderers[0], renderers[0].media_type

    def select_parser(self, request: Request, parsers: Any) -> Any:
        if parser := super().select_parser(request, parsers):
            return parser
        raise exceptions.UnsupportedMediaType("", "Send JSON, with `Content-Type: application/json`.")


class ProblemView(AcceptsTokens):
    """A view that speaks JSON and reports its errors as problem documents."""

    http_method_names = ["get", "head", "post", "put", "patch", "delete"]
    parser_classes = [_Parser]
    renderer_classes = [_Renderer]
    content_negotiation_class: Any = _OneFormat
    versioning_class = None
    schema: Any = Schema()  # None leaves a view out.

    @property
    def largest_body(self) -> int:
        return 1024 * 1024

    @property
    def actor(self) -> str:
        """Who is acting, for the audit record."""
        return self.request.user.get_username()

    def read(self, shape: type[Serializer[Any]], *, partial: bool = False) -> dict[str, Any]:
        """The body's values."""
        return _valid(shape(data=self.request.data, partial=partial))

    def read_query(self, shape: type[Serializer[Any]], *, besides: Sequence[str] = ()) -> dict[str, Any]:
        """The query's values."""
        query = self.request.query_params
        check_query(query, [*shape().fields, *besides])
        return _valid(shape(data={name: query[name] for name in query if name not in besides}))

    def page_of(
        self, rows: Sequence[Any], shape: type[Serializer[Any]], filters: type[Serializer[Any]]
    ) -> Response:
        """Answer with one page of a list that is in memory. Each filter is a field that must be equal."""
        wanted = self.read_query(filters, besides=Pagination.parameters).items()
        data = shape(rows, many=True).data
        found: Any = [row for row in data if all(row[name] == value for name, value in wanted)]
        pages = Pagination()
        return pages.get_paginated_response(pages.paginate_queryset(found, self.request))

    def get_exception_handler(self) -> Callable[..., Any]:
        return exception_handler


class OperatorView(ProblemView):
    permission_classes = [IsOperator]


def _valid(given: Serializer[Any]) -> dict[str, Any]:
    given.is_valid(raise_exception=True)
    return dict(given.validated_data)
