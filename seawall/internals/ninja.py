"""The private parts of django-ninja, whose views return data that it makes into a response afterwards."""

import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from inspect import unwrap
from typing import Any

from django.http import HttpRequest


def is_registered(view: Any) -> bool:
    """Whether `@api.get` or the like has taken the function already, and so will never call a wrapper."""
    return hasattr(view, "_ninja_operation")


def note_operation_of(view: Any) -> None:
    """If ninja serves `view`, have it tell `operation` which of its operations a request is in."""
    if "ninja" in sys.modules:
        import_module("ninja.decorators").decorate_view(_noting)(view)


def operation(request: HttpRequest) -> Any:
    return vars(request).get("_seawall_operation")


def to_response(request: HttpRequest, result: Any, arguments: dict[str, Any]) -> Any:
    found = operation(request)
    draft = arguments.get(found.signature.response_arg) or found.api.create_temporal_response(request)
    return found._result_to_response(request, result, draft)


def _noting(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def noted(request: HttpRequest, **arguments: Any) -> Any:
        vars(request)["_seawall_operation"] = unwrap(run, stop=lambda it: hasattr(it, "__self__")).__self__
        return run(request, **arguments)

    return noted
