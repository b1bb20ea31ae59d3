"""Finds the view that a request is for before the request has a thread, and so before Django resolves it."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.urls import URLResolver, get_resolver
from django.urls.resolvers import LocalePrefixPattern, RegexPattern, RoutePattern
from django.utils import translation

from seawall.http.front import Head

MAX_HOSTS = 1000
MAX_PATH = 500  # A longer path is looked up each time, so that remembering paths takes little memory.


class ViewLookup:
    """It matches only the patterns' expressions: a converter may block, and this runs on the event loop.

    A wrong guess puts a request in another view's queue, and has no other effect.
    """

    def __init__(self) -> None:
        self._is_loaded = False  # Importing the URLs would block too, so a request thread does that first.
        self._urlconfs: dict[str | None, str] = {}  # By host, where middleware chooses them.
        self._remembered = lru_cache(maxsize=4096)(_find)

    def note(self, request: Any) -> None:
        """Learn from a request that Django has resolved."""
        if urlconf := getattr(request, "urlconf", None):
            if len(self._urlconfs) >= MAX_HOSTS:
                self._urlconfs.clear()
            self._urlconfs[request.META.get("HTTP_HOST")] = urlconf
        else:
            self._is_loaded = True

    def view_of(self, head: Head) -> object | None:
        urlconf = self._urlconfs.get(head.headers.get("host")) if self._urlconfs else None
        if urlconf is None and not self._is_loaded:
            return None
        path = head.path.removeprefix(head.script_name)
        try:
            return (self._remembered if len(path) <= MAX_PATH else _find)(urlconf, path)
        except Exception:  # Django reports a broken pattern, to the request that meets it and no other.
            return None


def _find(urlconf: str | None, path: str) -> object | None:
    patterns = [get_resolver(urlconf)]
    if settings.USE_I18N and (language := translation.get_language_from_path(path)):
        with translation.override(language):
            return _first_match(patterns, path)
    return _first_match(patterns, path)


def _first_match(patterns: Iterable[Any], path: str) -> object | None:
    for each in patterns:
        is_plain = type(each.pattern) in (RoutePattern, RegexPattern, LocalePrefixPattern)
        if is_plain and (match := each.pattern.regex.search(path)):
            if not isinstance(each, URLResolver):
                return each.callback  # type: ignore[no-any-return]
            if (view := _first_match(each.url_patterns, path[match.end() :])) is not None:
                return view
    return None
