"""An upstream's response as the relay stores it, and its conversion into the response for a caller."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urljoin

from django.http import HttpResponse
from django.urls import reverse
from django.utils.http import parse_etags, parse_http_date_safe

from outbound.forwarding import addresses_of
from relay.access import Route

SECURITY_HEADERS = {
    # The admin shares this origin. The sandbox gives the body an origin of its own and no scripts.
    "content-security-policy": "sandbox; default-src 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "private, no-store",
}


class UpstreamResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def to_django(upstream: UpstreamResponse) -> HttpResponse:
    response = HttpResponse(upstream.body, status=upstream.status)
    del response["Content-Type"]  # Django's default would turn an unlabelled body into HTML.
    for name, value in (upstream.headers | SECURITY_HEADERS).items():
        response[name.title()] = value
    return response


def conditional(upstream: UpstreamResponse, sent: Mapping[str, str]) -> UpstreamResponse:
    """Return 304 instead if the caller's conditional headers show that it already has this body."""
    if upstream.status != 200:
        return upstream
    if (etags := sent.get("if-none-match")) is not None:
        own = upstream.headers.get("etag", "").removeprefix("W/")
        unchanged = any(etag.removeprefix("W/") in (own, "*") for etag in parse_etags(etags))
    elif since := sent.get("if-modified-since"):
        modified = parse_http_date_safe(upstream.headers.get("last-modified", ""))
        unchanged = modified is not None and modified <= (parse_http_date_safe(since) or -1)
    else:
        return upstream
    if not unchanged:
        return upstream
    kept = {name: value for name, value in upstream.headers.items() if not name.startswith("content-")}
    return UpstreamResponse(304, kept, b"")


def relocated(upstream: UpstreamResponse, route: Route, target: str) -> UpstreamResponse:
    """Point a `Location` under the upstream's base URL back at the relay."""
    if "location" not in upstream.headers:
        return upstream
    base = addresses_of(route.name).base.removesuffix("/")
    try:
        location = urljoin(base + target, upstream.headers["location"])
    except ValueError:
        return upstream
    rest = location.removeprefix(base)
    if rest == location or rest[:1] not in {"", "/", "?", "#"}:
        return upstream
    mount = reverse("seawall_relay:relay", kwargs={"upstream": route.name, "path": ""})
    return upstream._replace(headers=upstream.headers | {"location": mount + rest})
