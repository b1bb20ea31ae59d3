from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.http import HttpRequest, HttpResponseBase

from cache_app.output import public
from cache_app.output.observing import Observed
from seawall.http.watching import Watched


class OutputCacheMiddleware:
    """Keeps the responses of `public=True` views with their final headers. It must come first."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.get_response = get_response
        # Only a stock ASGI server runs middleware async, and nothing answers in front of Django there.
        self._idle = iscoroutinefunction(get_response)
        if self._idle:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        if self._idle or request.method != "GET":
            return self.get_response(request)
        # Middleware that picks a language or a theme by cookie seldom says so in `Vary`.
        seen, meta = Observed(), request.META.copy()
        request.COOKIES = Watched(request.COOKIES, seen.note_cookie)
        response: HttpResponseBase = self.get_response(request)
        public.keep(request, response, meta, seen.inputs)
        return response
