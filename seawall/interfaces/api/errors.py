"""Every failure of a REST view as a problem document."""

import logging
from typing import Any

from django.db import InterfaceError, OperationalError
from rest_framework import exceptions, views
from rest_framework.response import Response

from seawall import problems
from seawall.telemetry.events import Event

database_failed = Event("api.database_failed", "Answered 503: the database failed ({error})", logging.ERROR)


class Conflict(exceptions.APIException):
    status_code = 409
    default_code = "conflict"


class TooLarge(exceptions.APIException):
    status_code = 413
    default_code = "body_too_large"


def exception_handler(error: Exception, context: dict[str, Any]) -> Any:
    if isinstance(error, OperationalError | InterfaceError):
        views.set_rollback()
        database_failed(error=" ".join(str(error).split())[:500])
        if getattr(error, "may_have_reached", False):
            advice = "The database failed, and may have stored this. Repeat it only with its Idempotency-Key."
            return problems.problem(503, "database_unavailable", advice, retry_after=1, may_have_reached=True)
        advice = "The database failed. Try again shortly."
        return problems.problem(503, "database_unavailable", advice, retry_after=1)
    handled: Response | None = views.exception_handler(error, context)
    if handled is None:
        return None
    if isinstance(error, exceptions.ValidationError):
        errors = _by_field(handled.data)
        response = problems.problem(400, "invalid", _summary(errors), errors=errors)
    else:
        detail: Any = error.detail if isinstance(error, exceptions.APIException) else handled.data["detail"]
        if isinstance(error, exceptions.AuthenticationFailed) and isinstance(detail, dict):  # simplejwt's is.
            detail = exceptions.AuthenticationFailed(str(detail.get("detail", "")) or None).detail
        response = problems.problem(handled.status_code, getattr(detail, "code", "error"), str(detail))
    for name, value in handled.items():
        response.setdefault(name, value)
    return response


def _by_field(errors: Any, path: str = "") -> dict[str, list[str]]:
    """DRF nests errors as the input was nested. Here each field has a dotted name and a list of texts."""
    if isinstance(errors, list) and all(isinstance(message, str) for message in errors):
        return {path or "non_field_errors": list(map(str, errors))} if errors else {}
    if not isinstance(errors, dict | list):
        return _by_field([str(errors)], path)
    flat: dict[str, list[str]] = {}
    for name, part in errors.items() if isinstance(errors, dict) else enumerate(errors):
        flat |= _by_field(part, f"{path}.{name}" if path else str(name))
    return flat


def _summary(errors: dict[str, list[str]]) -> str:
    for name, messages in errors.items():
        return messages[0] if name == "non_field_errors" else f"{name}: {messages[0]}"
    return "The request is not valid."
