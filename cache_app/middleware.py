from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.http import HttpRequest, HttpResponseBase

from cache_app.output import public
from seawall.http.watcher import Watcher

MIDDLEWARE = "cache_app.middleware.OutputCacheMiddleware"


def is_misplaced() -> bool:
    """OpenTelemetry puts its middleware first by itself, but that one changes no page."""
    others = [name for name in settings.MIDDLEWARE if not name.startswith("opentelemetry.")]
    return MIDDLEWARE in others[1:]


class OutputCacheMiddleware:
    """Sees what other middleware reads from a request, and the headers that it adds. It must come first."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.get_response = get_response
        self._is_first = not is_misplaced()
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        if request.method not in ("GET", "HEAD") and "HTTP_IDEMPOTENCY_KEY" not in request.META:
            return self.get_response(request)
        watcher = Watcher.of(request)
        watcher.is_complete = self._is_first
        # Only a stock ASGI server does this, and nothing answers in front of Django there.
        if self._is_async:
            return self.get_response(request)
        response: HttpResponseBase = self.get_response(request)
        public.keep(request, response, watcher)
        watcher.write_back()
        return response
