"""The view for /relay/<upstream>/<path>."""

import math
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from django.http import HttpResponse
from django.urls import reverse
from django.utils import timezone
from rest_framework.authentication import BaseAuthentication, SessionAuthentication
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response

from relay import events, headers, responses, targets
from relay.access import Route, access_of
from relay.deliveries import intake, ordering, waiting
from relay.deliveries.bodies import read_body
from relay.deliveries.timing import requested_time
from relay.errors import Refusal, UnknownUpstream
from relay.reads import fast_path, fetching
from relay.throttle import throttle
from seawall.identities import identity_of
from seawall.interfaces.api import ProblemView
from seawall.internals.rest_framework import django_request


class RelayView(ProblemView):
    http_method_names = ["get", "head", "post", "put", "patch", "delete"]
    permission_classes = [IsAuthenticated]
    schema = None  # The requests and responses are defined by the upstreams.

    def get_authenticators(self) -> list[BaseAuthentication]:
        # Sessions are not accepted, or any web page could make an admin's browser call an upstream.
        found: Sequence[BaseAuthentication] = super().get_authenticators()
        return [each for each in found if not isinstance(each, SessionAuthentication)]

    def get(self, request: Request, upstream: str, path: str) -> HttpResponse:
        route, target = _admit(request, upstream, path)
        if not self.throttle_classes:  # A host project's DRF throttles must see every request.
            fast_path.record_mount(django_request(request), upstream, path)
        read = fetching.read(route, target, headers.to_upstream(route, request.headers, headers.ON_READS))
        return responses.to_django(read.for_caller(route, target, request.headers))

    def post(self, request: Request, upstream: str, path: str) -> HttpResponse:
        route, target = _admit(request, upstream, path)
        sent = request.headers
        key, wait = headers.idempotency_key(sent), waiting.requested_wait(sent)
        write = intake.Write(
            method=str(request.method),
            target=target,
            headers=headers.to_upstream(route, sent, headers.ON_WRITES),
            when=requested_time(sent, timezone.now()),
            order_key=ordering.checked(sent["seawall-order-key"]) if "seawall-order-key" in sent else "",
            body=read_body(django_request(request), route.relay.delivery.max_body_size),
        )
        delivery, is_new = intake.accept(route, identity_of(request.user), write, key)
        if wait and (final := waiting.wait_for_response(delivery, wait)):
            response = responses.to_django(responses.relocated(final, route, target))
            response["Preference-Applied"] = f"wait={math.ceil(wait)}"
        else:
            response = Response({"id": str(delivery.id), "state": delivery.state}, status=202)
            response["Location"] = reverse("seawall_relay_api:delivery-detail", args=[delivery.id])
        response["Seawall-Delivery"] = str(delivery.id)
        if not is_new:
            response["Idempotent-Replayed"] = "true"
        return response

    put = patch = delete = post

    def handle_exception(self, exc: Exception) -> Response:
        # An unknown upstream's name is arbitrary input, so it must not become a metric label.
        if isinstance(exc, Refusal) and not isinstance(exc, UnknownUpstream):
            events.refused(upstream=self.kwargs["upstream"], why=exc.default_code)
        return super().handle_exception(exc)

    @property
    def default_response_headers(self) -> dict[str, Any]:
        return {}  # DRF's `Allow` would replace the upstream's.


def _admit(request: Request, upstream: str, path: str) -> tuple[Route, str]:
    access = access_of(identity_of(request.user), upstream)
    target = _target(request, path)
    access.check(str(request.method), target)
    throttle().admit(access)
    return access.route, target


def _target(request: Request, path: str) -> str:
    """Django decodes the path, after which `%2F` looks like `/`. RAW_URI has it as it was sent."""
    raw = request.META.get("RAW_URI") or f"{quote(path, safe='/:@!$&()*+,;=')}?{request.META['QUERY_STRING']}"
    return targets.from_request(raw.encode("latin-1"), path)
