from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.http import HttpRequest, HttpResponseBase
from django.urls import get_resolver

from cache_app.output import atomic_requests, public
from cache_app.output.decorator import OutputCache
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
        self._has_loaded_views = False
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        may_be_cached = request.method in ("GET", "HEAD") and self._has_cached_views()
        if not may_be_cached and "HTTP_IDEMPOTENCY_KEY" not in request.META:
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

    def process_exception(self, request: HttpRequest, exception: Exception) -> HttpResponseBase | None:
        return atomic_requests.cached_page(request, exception)

    def _has_cached_views(self) -> bool:
        """Watching a request costs a tenth of a trivial view's time, so a site without them is spared it."""
        if not self._has_loaded_views:
            self._has_loaded_views = get_resolver().url_patterns is not None
        return OutputCache.is_used
