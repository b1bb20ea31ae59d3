"""Finds the credentials of a request, so that one user's page is never served to another."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from django.conf import settings

from seawall.config import config
from seawall.http.layers import ViewCall
from seawall.processes.state import per_process

USUAL_CREDENTIALS = ("*authorization", "*api-key", "*apikey", "*access-key", "*-token", "token", "x-auth*")
# These match above, but prove nothing about who is asking.
USUAL_EXCEPTIONS = ("*csrf-token", "*xsrf-token")


class CredentialHeaders:
    def __init__(self) -> None:
        output = config().cache.output
        self._wanted = (*USUAL_CREDENTIALS, *output.credential_headers)
        self._excepted = (*USUAL_EXCEPTIONS, *output.not_credentials)
        self._matches = lru_cache(maxsize=1024)(self._match)

    def among(self, names: Iterable[str]) -> list[str]:
        return list(filter(self._matches, names))

    def _match(self, name: str) -> bool:
        name = name.lower().replace("_", "-")
        if name == "authorization":
            return True
        excepted = any(fnmatchcase(name, pattern.replace("_", "-")) for pattern in self._excepted)
        return not excepted and any(fnmatchcase(name, pattern.replace("_", "-")) for pattern in self._wanted)


credential_headers = per_process(CredentialHeaders)


def identity(call: ViewCall) -> list[Any] | None:
    """The values that identify the caller: empty if it is anonymous, None if nothing is reliable."""
    request = call.http_request
    headers = [[name, request.headers[name]] for name in sorted(credential_headers().among(request.headers))]
    user: Any = getattr(call.request, "user", None)
    auth = call.request.auth if call.is_drf else None
    # Two tokens of one user may allow different things.
    token = None if auth is None else str(getattr(auth, "pk", None) or auth)
    if getattr(user, "is_authenticated", False):
        # Without a user id the headers are not enough: they may hold a key that many users share.
        pk = getattr(user, "pk", None)
        return None if pk is None else [user.__class__.__name__, str(pk), token, headers]
    if auth is not None:
        return [token, headers, None] if headers else None
    session = request.COOKIES.get(settings.SESSION_COOKIE_NAME)
    return [headers, session] if headers or session is not None else []
