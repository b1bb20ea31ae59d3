"""Errors as RFC 9457 problem documents."""

import json
import math
from http import HTTPStatus
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.deprecation import MiddlewareMixin

from seawall.errors import Unavailable

CONTENT_TYPE = "application/problem+json"


def document(status: int, code: str, detail: str, **extra: Any) -> bytes:
    """`code` is a stable word for programs to test; `detail` tells a person what to do."""
    title = "Client Closed Request" if status == 499 else HTTPStatus(status).phrase
    body = {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail}
    return json.dumps(body | extra).encode() + b"\n"


def problem(
    status: int, code: str, detail: str, *, retry_after: float | None = None, **extra: Any
) -> HttpResponse:
    response = HttpResponse(document(status, code, detail, **extra), status=status, content_type=CONTENT_TYPE)
    response["Cache-Control"] = "no-store"
    if retry_after is not None:
        response["Retry-After"] = str(max(1, math.ceil(retry_after)))
    return response


def answer(error: Unavailable) -> HttpResponse:
    response = problem(error.status, error.code, error.public_message, retry_after=error.retry_after)
    response._seawall_error = error  # type: ignore[attr-defined]
    return response


def error_behind(response: HttpResponseBase) -> Unavailable | None:
    """The error that `answer` built this response from. `inbound` uses it to decide on a retry."""
    return getattr(response, "_seawall_error", None)


class ProblemMiddleware(MiddlewareMixin):
    """Answers an uncaught `Unavailable` with its 502, 503 or 504 in place of a 500."""

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponse | None:
        return answer(exception) if isinstance(exception, Unavailable) else None
