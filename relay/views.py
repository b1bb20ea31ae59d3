"""The Django view for /relay/<upstream>/<path>. The site's authenticators and throttles apply to it."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any
from urllib.parse import quote

from django.core.handlers.asgi import ASGIRequest
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest, HttpResponseBase
from django.http.request import HttpHeaders
from django.urls import get_script_prefix
from rest_framework.authentication import BaseAuthentication, SessionAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response

from relay import events, handler, mounts
from relay.admission import credentials
from relay.admission.request import Caller, Incoming, Kind, admit
from relay.config.schema import TOKEN_SOURCES
from relay.errors import Refusal, UnknownUpstream
from relay.messages import headers, responses, targets
from relay.messages.bodies import DjangoBody
from relay.reads.cache import Lookup
from relay.routes import find_route
from seawall import identities
from seawall.cancellation.io_modes import SYNC
from seawall.http import deferred
from seawall.http.watcher import EVERY_HEADER, Watcher
from seawall.interfaces.api import ProblemView
from seawall.internals.rest_framework import django_request

# These read nothing but `Authorization`, and accept a token whatever else the request says.
_PLAIN_AUTHENTICATORS = ("dashboard.authentication", "knox.auth", "rest_framework.authentication")
_LIKE_A_CREDENTIAL = re.compile(r"auth|token|key|secret|sign|jwt|session")


class RelayView(ProblemView):
    permission_classes = [IsAuthenticated]
    schema = None  # The requests and responses are defined by the upstreams.
    _credential: credentials.Credential | None = None  # None if a scheme of the site's own was used.

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        self.http_method_names = [method := str(request.method).lower()]
        # DRF looks for a handler by the method's name, which must not replace any other attribute.
        if method in ("options", "head") or not hasattr(self, method):
            setattr(self, method, self._relay)
        else:
            self.http_method_names = []
        self._sent = _headers(request)
        self._read_to_authenticate: list[str] = []
        return super().dispatch(request, *args, **kwargs)

    def get_authenticators(self) -> list[BaseAuthentication]:
        # Sessions are not accepted, or any web page could make an admin's browser call an upstream.
        found: Sequence[BaseAuthentication] = super().get_authenticators()
        return [each for each in found if not isinstance(each, SessionAuthentication)]

    def perform_authentication(self, request: Request) -> None:
        # Look for a token in all the usual places, whatever the upstream's name. Otherwise the error would
        # reveal which upstreams exist.
        route = find_route(self.kwargs["upstream"])
        found = credentials.find(self._sent, (*(route.relay.token_from if route else ()), *TOKEN_SOURCES))
        if found is None or found.source == "bearer":
            self._authenticate(request)
        else:
            with suppress(AuthenticationFailed):
                if self._authenticate(request):  # By a scheme of the site's own.
                    return
            request.META["HTTP_AUTHORIZATION"] = f"Bearer {found.token}"
            as_bearer = Request(django_request(request), authenticators=self.get_authenticators())
            request.user, request.auth = as_bearer.user, as_bearer.auth
            self._read_to_authenticate.clear()
        self._credential = found

    def _authenticate(self, request: Request) -> bool:
        """Note which headers the site's authenticators read, since those hold the caller's credentials."""
        with Watcher.of(django_request(request)).recording() as read:
            try:
                return bool(request.user and request.user.is_authenticated)
            finally:
                self._read_to_authenticate += read

    def get_authenticate_header(self, request: Request) -> Any:
        challenge = super().get_authenticate_header(request)
        return challenge and responses.without_prompt(challenge)

    def handle_exception(self, exc: Exception) -> Response:
        # An unknown upstream's name is arbitrary input, so it must not become a metric label.
        if isinstance(exc, Refusal) and not isinstance(exc, UnknownUpstream):
            events.refused(upstream=self.kwargs["upstream"], why=exc.default_code)
        return super().handle_exception(exc)

    @property
    def default_response_headers(self) -> dict[str, Any]:
        return {}  # DRF's `Allow` would replace the upstream's.

    def _relay(self, request: Request, upstream: str, path: str) -> HttpResponseBase:
        http = django_request(request)
        admitted = self._admit(request, upstream, path)
        lookup = Lookup(admitted) if admitted.kind is Kind.CACHED_READ and admitted.length == 0 else None
        # A request that need not wait is answered here, so that the middleware sees its real response. Any
        # other is finished on the event loop, and the middleware sees a placeholder.
        if admitted.kind is Kind.DELIVERY:
            waits = http.META.get(deferred.BODY_UNREAD) or headers.preferred_wait(admitted.sent) is not None
        else:
            waits = not (lookup and lookup.from_memory())
        if waits and deferred.is_supported(http):
            return deferred.placeholder(handler.deferred(admitted, lookup))
        relayed = SYNC.run(handler.respond(admitted, DjangoBody(http, admitted.length), SYNC, lookup))
        return responses.to_django(relayed, on_event_loop=isinstance(http, ASGIRequest))

    def _admit(self, request: Request, upstream: str, path: str) -> Incoming:
        http, credential = django_request(request), self._credential
        token = credential.token if credential else ""
        caller = Caller(identities.identity_of(request.user), token, self._credential_headers())
        prefix = http.path.removesuffix(upstream + path)
        url = http.build_absolute_uri("/").removesuffix("/") + quote(prefix)
        mount = mounts.Mount(prefix, url, get_script_prefix(), self._is_skippable(http))
        admitted = admit(caller, upstream, str(request.method), _target(http, path), self._sent, mount)
        if credential and credential.source not in (accepted := admitted.route.relay.token_from):
            raise AuthenticationFailed(
                f"This upstream's `token_from` has {', '.join(accepted)}, and not {credential.source}."
            )
        if not self.throttle_classes:  # A site's DRF throttles must see every request.
            scope = getattr(http, "scope", None)
            scheme = scope.get("scheme", "http") if scope else http.META.get("wsgi.url_scheme", "http")
            mounts.record(scheme, self._sent, mount)
        return admitted

    def _credential_headers(self) -> Collection[str]:
        read = self._read_to_authenticate
        found = {HttpHeaders.parse_header_name(key) or "" for key in takewhile(EVERY_HEADER.__ne__, read)}
        names = {name.lower() for name in found} - headers.STANDARD
        # An authenticator read every header, so guess the credentials from the headers' names.
        if EVERY_HEADER in read:
            names.update(filter(_LIKE_A_CREDENTIAL.search, self._sent))
        return names.union(
            credentials.carriers(self._sent, self._credential) if self._credential else ["authorization"]
        )

    def _is_skippable(self, request: HttpRequest) -> bool:
        is_undecorated = request.resolver_match is not None and request.resolver_match.func is view
        is_plain = all(each.__module__ in _PLAIN_AUTHENTICATORS for each in self.get_authenticators())
        return is_undecorated and is_plain and mounts.has_skippable_middleware()


# Under ATOMIC_REQUESTS, a write would stay uncommitted, and so unsent, while its caller waits for the
# response.
view = non_atomic_requests(RelayView.as_view())


def _headers(request: HttpRequest) -> dict[str, str]:
    hidden = [pair for pair in getattr(request, "scope", {}).get("headers", ()) if b"_" in pair[0]]
    sent = {name.lower(): str(value) for name, value in request.headers.items()}
    return dict(headers.with_hidden(sent, [(k.decode("latin-1"), it.decode("latin-1")) for k, it in hidden]))


def _target(request: HttpRequest, path: str) -> str:
    """Django decodes the path, after which `%2F` looks like `/`. RAW_URI has it as it was sent."""
    raw = request.META.get("RAW_URI") or f"{quote(path, safe='/:@!$&()*+,;=')}?{request.META['QUERY_STRING']}"
    return targets.from_request(raw.encode("latin-1"), path)
