"""The view for /relay/<upstream>/<path>."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponseBase
from django.urls import reverse
from django.utils import timezone
from rest_framework.authentication import BaseAuthentication, SessionAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response

from relay import credentials, events, fast_path, headers, incoming, responses, serving, targets, uploads
from relay.access import access_of, find_route
from relay.deliveries import intake, ordering, waiting
from relay.deliveries.fingerprints import Write
from relay.deliveries.timing import requested_time
from relay.errors import Refusal, UnknownUpstream
from relay.incoming import Incoming, Kind
from relay.models import Delivery
from relay.reads import fetching
from relay.responses import UpstreamResponse
from relay.throttle import throttle
from seawall.cancellation.io_modes import SYNC, IOMode
from seawall.config.relay import TOKEN_SOURCES
from seawall.http import deferred
from seawall.http.bodies import Source
from seawall.identities import identity_of
from seawall.interfaces.api import ProblemView
from seawall.internals.rest_framework import django_request

_READ_WHOLE = (Kind.DELIVERY, Kind.CACHED_READ)


class RelayView(ProblemView):
    http_method_names = ["get", "head", "post", "put", "patch", "delete"]
    permission_classes = [IsAuthenticated]
    schema = None  # The requests and responses are defined by the upstreams.
    _token = ""
    _source: str | None = None  # Set if the token was not where the project's authenticators look.

    def get_authenticators(self) -> list[BaseAuthentication]:
        # Sessions are not accepted, or any web page could make an admin's browser call an upstream.
        found: Sequence[BaseAuthentication] = super().get_authenticators()
        return [each for each in found if not isinstance(each, SessionAuthentication)]

    def perform_authentication(self, request: Request) -> None:
        # The usual places are tried for any name, or the refusal would show which upstreams there are.
        route = find_route(self.kwargs["upstream"])
        found = credentials.find(
            request.headers, (*(route.relay.token_from if route else ()), *TOKEN_SOURCES)
        )
        if found is None or found.source == "bearer":
            super().perform_authentication(request)
            if found:
                self._token, self._source = found.token, found.source
            return
        with suppress(AuthenticationFailed):
            if request.user and request.user.is_authenticated:  # By a scheme of the project's own.
                return
        self._token, self._source = found.token, found.source
        request.META["HTTP_AUTHORIZATION"] = f"Bearer {found.token}"
        as_bearer = Request(django_request(request), authenticators=self.get_authenticators())
        request.user, request.auth = as_bearer.user, as_bearer.auth

    def get_authenticate_header(self, request: Request) -> Any:
        challenge = super().get_authenticate_header(request)
        return challenge and credentials.without_prompt(challenge)

    def get(self, request: Request, upstream: str, path: str) -> HttpResponseBase:
        http = django_request(request)
        admitted = self._admit(request, upstream, path)
        if http.META.get(deferred.BODY_UNREAD) and admitted.length != 0 and admitted.kind in _READ_WHOLE:
            return deferred.ask_for_body()
        throttle().admit(admitted.access)
        relay = admitted.route.relay
        may_defer = deferred.is_supported(http)
        work: serving.Work = partial(serving.call_upstream, admitted)
        if admitted.kind is Kind.DELIVERY:
            wait = waiting.requested_wait(admitted.sent)
            delivery, is_new = _store(admitted, http)
            wait = wait if waiting.can_end_within(delivery, wait) else 0
            status_url = reverse("seawall_relay_api:delivery-detail", args=[delivery.id])
            work = partial(_receipt, admitted, delivery, is_new, status_url, wait)
            may_defer = may_defer and wait > 0
        elif admitted.kind is Kind.CACHED_READ:
            if admitted.length == 0 and (hit := fetching.from_memory(admitted)):
                return responses.to_django(hit.for_caller(admitted))
            may_defer = may_defer and relay.answer_in_front  # Otherwise middleware sees the whole response.
        if may_defer:
            return deferred.placeholder(serving.deferred(admitted, work))
        relayed = SYNC.run(_run(work, uploads.DjangoBody(http, admitted.length)))
        return responses.to_django(relayed, on_event_loop=isinstance(http, ASGIRequest))

    post = put = patch = delete = get

    def handle_exception(self, exc: Exception) -> Response:
        # An unknown upstream's name is arbitrary input, so it must not become a metric label.
        if isinstance(exc, Refusal) and not isinstance(exc, UnknownUpstream):
            events.refused(upstream=self.kwargs["upstream"], why=exc.default_code)
        return super().handle_exception(exc)

    @property
    def default_response_headers(self) -> dict[str, Any]:
        return {}  # DRF's `Allow` would replace the upstream's.

    def _admit(self, request: Request, upstream: str, path: str) -> Incoming:
        access, http = access_of(identity_of(request.user), upstream), django_request(request)
        route, sent = access.route, _headers(http)
        if self._source and self._source not in route.relay.token_from:
            accepted = ", ".join(route.relay.token_from)
            raise AuthenticationFailed(
                f"This upstream's `token_from` has {accepted}, and not {self._source}."
            )
        prefix = http.path.removesuffix(upstream + path)
        mount = http.build_absolute_uri("/").removesuffix("/") + quote(prefix)
        admitted = incoming.admit(
            access, str(request.method), _target(http, path), sent, self._token, mount + upstream
        )
        if not self.throttle_classes:  # A host project's DRF throttles must see every request.
            fast_path.record_mount(http, self._token, prefix, mount)
        for name, _ in getattr(http, "scope", {}).get("headers", ()):
            if b"_" in name:  # Django and most servers drop these.
                route.headers.log_dropped("request", name.decode("latin-1"))
        return admitted


async def _run(work: serving.Work, source: Source) -> responses.Relayed:
    return await work(source, SYNC)


def _store(request: Incoming, http: HttpRequest) -> tuple[Delivery, bool]:
    sent, limit = request.sent, request.route.relay.delivery.max_body_size
    key = headers.idempotency_key(sent)
    write = Write(
        method=request.method,
        target=request.target,
        headers=request.forwarded(),
        when=requested_time(sent, timezone.now()),
        order_key=ordering.checked(sent["seawall-order-key"]) if "seawall-order-key" in sent else "",
        body=SYNC.run(uploads.read_whole(uploads.DjangoBody(http, request.length), request.length, limit)),
    )
    return intake.accept(request.route, request.access.user, write, key)


async def _receipt(
    request: Incoming, delivery: Delivery, is_new: bool, status_url: str, wait: float, _: Source, io: IOMode
) -> UpstreamResponse:
    """The upstream's response if the delivery ends within `wait`, or else a 202."""
    own = {"seawall-delivery": str(delivery.id)} | ({} if is_new else {"idempotent-replayed": "true"})
    if wait and (final := await waiting.wait_for_response(delivery, wait, io)):
        status, received, body = request.with_relay_urls(final)
        return UpstreamResponse(
            status, received | own | {"preference-applied": f"wait={math.ceil(wait)}"}, body
        )
    body = json.dumps({"id": str(delivery.id), "state": delivery.state}, separators=(",", ":")).encode()
    return UpstreamResponse(202, own | {"content-type": "application/json", "location": status_url}, body)


def _headers(request: HttpRequest) -> Mapping[str, str]:
    return {name.lower(): str(value) for name, value in request.headers.items()}


def _target(request: HttpRequest, path: str) -> str:
    """Django decodes the path, after which `%2F` looks like `/`. RAW_URI has it as it was sent."""
    raw = request.META.get("RAW_URI") or f"{quote(path, safe='/:@!$&()*+,;=')}?{request.META['QUERY_STRING']}"
    return targets.from_request(raw.encode("latin-1"), path)
