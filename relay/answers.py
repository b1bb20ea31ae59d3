"""An upstream's response, as the relay keeps it and as a caller gets it."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urljoin

from django.http import HttpResponse
from django.urls import reverse
from django.utils.http import parse_etags, parse_http_date_safe

from relay.access import Route

CONFINEMENT = {
    # The admin shares this origin. The sandbox gives the body an origin of its own and no scripts.
    "content-security-policy": "sandbox; default-src 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "private, no-store",
}


class UpstreamResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def as_response(answer: UpstreamResponse) -> HttpResponse:
    response = HttpResponse(answer.body, status=answer.status)
    del response["Content-Type"]  # Django's default would turn an unlabelled body into HTML.
    for name, value in (answer.headers | CONFINEMENT).items():
        response[name.title()] = value
    return response


def unless_known(answer: UpstreamResponse, sent: Mapping[str, str]) -> UpstreamResponse:
    """304 in place of a body that the caller's conditional headers say it has."""
    if answer.status != 200:
        return answer
    if (etags := sent.get("if-none-match")) is not None:
        own = answer.headers.get("etag", "").removeprefix("W/")
        known = any(etag.removeprefix("W/") in (own, "*") for etag in parse_etags(etags))
    elif since := sent.get("if-modified-since"):
        modified = parse_http_date_safe(answer.headers.get("last-modified", ""))
        known = modified is not None and modified <= (parse_http_date_safe(since) or -1)
    else:
        return answer
    if not known:
        return answer
    kept = {name: value for name, value in answer.headers.items() if not name.startswith("content-")}
    return UpstreamResponse(304, kept, b"")


def relocated(answer: UpstreamResponse, route: Route, target: str) -> UpstreamResponse:
    """Point a `Location` under the upstream's base URL back at the relay."""
    if "location" not in answer.headers:
        return answer
    base = route.upstream.url
    try:
        location = urljoin(base + target, answer.headers["location"])
    except ValueError:
        return answer
    rest = location.removeprefix(base)
    if rest == location or rest[:1] not in {"", "/", "?", "#"}:
        return answer
    mount = reverse("seawall_relay:relay", kwargs={"upstream": route.name, "path": ""})
    return answer._replace(headers=answer.headers | {"location": mount + rest})
