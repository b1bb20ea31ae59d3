"""Pages and filters. Every list takes `limit`, and answers with `results`, `next` and `previous`."""

import re
from typing import Any
from uuid import UUID

from django_filters.rest_framework import DjangoFilterBackend
from rest_framework.exceptions import NotFound, ValidationError
from rest_framework.pagination import BasePagination, Cursor, CursorPagination, LimitOffsetPagination
from rest_framework.request import Request

from seawall.interfaces.api.fields import check_query

PAGE = 50
MAX_PAGE_SIZE = 500

_LIMIT = f"How many results a page has: {PAGE} by default, and never more than {MAX_PAGE_SIZE}."
_MINIMUM = {"limit": 1, "offset": 0}
_MAXIMUM = 10**18 - 1


def _number(request: Request, name: str, default: int) -> int:
    """Read a number from the query, and refuse a bad one. DRF would silently use the default."""
    text = request.query_params.get(name, "").strip() or str(default)
    if not re.fullmatch(r"[0-9]{1,18}", text) or int(text) < _MINIMUM[name]:
        raise ValidationError(
            {name: [f"Write a whole number, {_MINIMUM[name]} or more, of up to 18 digits."]}
        )
    return int(text)


class _Bounded(BasePagination):
    def get_schema_operation_parameters(self, view: Any) -> list[Any]:
        parameters = super().get_schema_operation_parameters(view)
        for parameter in parameters:
            if parameter["name"] in _MINIMUM:
                parameter["schema"] |= {"minimum": _MINIMUM[parameter["name"]], "maximum": _MAXIMUM}
        return parameters


class Pagination(_Bounded, LimitOffsetPagination):
    """For lists that are cheap to count."""

    parameters = ("limit", "offset")
    default_limit = PAGE
    max_limit = MAX_PAGE_SIZE
    limit_query_description = _LIMIT

    def get_limit(self, request: Request) -> int:
        return min(_number(request, "limit", PAGE), MAX_PAGE_SIZE)

    def get_offset(self, request: Request) -> int:
        return _number(request, "offset", 0)


class NewestFirst(_Bounded, CursorPagination):
    """For large tables whose `id` is a UUID that begins with its time. Nothing is counted."""

    parameters = ("limit", "cursor")
    ordering = "-id"
    page_size = PAGE
    page_size_query_param = "limit"
    page_size_query_description = _LIMIT

    def get_page_size(self, request: Request) -> int:
        return min(_number(request, "limit", PAGE), MAX_PAGE_SIZE)

    def decode_cursor(self, request: Request) -> Cursor | None:
        try:
            cursor = super().decode_cursor(request)
            if cursor and cursor.position is not None:
                UUID(str(cursor.position))
        except (NotFound, ValueError):
            raise ValidationError({"cursor": ["Follow `next` or `previous` as it is."]}) from None
        return cursor


class Filters(DjangoFilterBackend):
    """Applies a view's `filterset_class`, and refuses a parameter that is neither a filter nor a page's."""

    def filter_queryset(self, request: Any, queryset: Any, view: Any) -> Any:
        check_query(request.query_params, [*view.filterset_class.base_filters, *view.paginator.parameters])
        return super().filter_queryset(request, queryset, view)
