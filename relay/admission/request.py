"""Admits a caller's request, and decides how it is served. No I/O happens here."""

import hashlib
import json
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from relay.admission.access import Access, access_of
from relay.config.schema import READS, SAFE_METHODS, WRITES
from relay.errors import BadHeader, BadTarget, IncompleteBody, MethodNotAllowed
from relay.messages import headers, rewriting
from relay.messages.responses import UpstreamResponse
from relay.mounts import Mount
from relay.routes import PathSettings, Route
from seawall.identities import Identity

# TRACE is answered with the request itself, which holds the upstream's key. CONNECT asks for a tunnel.
_NEVER_SENT = frozenset({"TRACE", "TRACK", "CONNECT"})
# Only the upstream can answer a read that has one of these.
_UNCACHED_WITH = frozenset({"range", "if-match", "if-unmodified-since", "last-event-id"})


class Kind(Enum):
    CACHED_READ = auto()
    DIRECT_READ = auto()
    DIRECT_WRITE = auto()
    DELIVERY = auto()


class Caller(NamedTuple):
    """An authenticated user, and the credentials that the upstream must not get."""

    user: Identity
    token: str  # Empty if the site's own scheme authenticated the user.
    credential_headers: Collection[str]


@dataclass(slots=True)
class Incoming:
    access: Access
    route: Route
    method: str
    target: str
    sent: Mapping[str, str]  # Every header that the caller sent.
    forwarded: dict[str, str]  # The headers to send to the upstream.
    mount: str  # The absolute URL under which this caller reaches the upstream.
    script_prefix: str  # The path of the site's root.
    settings: PathSettings
    kind: Kind
    length: int | None  # The length of the body, or None if it is chunked.

    @property
    def is_read(self) -> bool:
        return self.kind in (Kind.CACHED_READ, Kind.DIRECT_READ)

    def with_relay_urls(self, response: UpstreamResponse) -> UpstreamResponse:
        """A whole response, with the upstream's URLs rewritten for this caller."""
        return rewriting.for_caller(response, self.route, self.target, self.mount)


def admit(
    caller: Caller, upstream: str, method: str, target: str, sent: Mapping[str, str], mount: Mount
) -> Incoming:
    """Raises a `Refusal`. The caller's rate is not checked here, because that may block."""
    access = access_of(caller.user, upstream)
    route = access.route
    access.check(method, target)
    if caller.token and caller.token in target:
        raise BadTarget("The URL has your relay token in it, which the upstream must not get.")
    forwarded = route.headers.to_upstream(sent, caller.credential_headers, caller.token)
    meant = _overridden(access, method, target, forwarded)
    if method in _NEVER_SENT or meant in _NEVER_SENT:
        raise MethodNotAllowed("The relay sends no TRACE and no CONNECT.")
    settings = route.settings_for(target)
    kind = _kind(settings, meant, sent)
    if kind is Kind.DIRECT_WRITE and (unusable := sent.keys() & headers.OF_DELIVERIES):
        raise BadHeader(f'{min(unusable).title()} needs writes = "deliver", but this write is sent at once.')
    if kind is not Kind.DELIVERY and (key := headers.idempotency_key(sent)):
        forwarded["idempotency-key"] = _key_for_upstream(access, key)
    url, length = mount.url + upstream, _length(sent)
    forwarded = rewriting.with_upstream_urls(forwarded, route, url)
    target = rewriting.with_upstream_query(target, route, url)
    return Incoming(
        access, route, method, target, sent, forwarded, url, mount.script_prefix, settings, kind, length
    )


def _overridden(access: Access, method: str, target: str, forwarded: Mapping[str, str]) -> str:
    """Return the method that decides how the request is served, allowing for override headers.

    The overriding method is checked too, or a caller could use it to get around `callers`.
    """
    meant = method
    for name in headers.METHOD_OVERRIDES & forwarded.keys():
        named = forwarded[name].upper()
        if name not in access.route.relay.request_headers:
            if method != "POST" and named != method:
                raise BadHeader(f"{name.title()} can only be sent with POST.")
            access.check(named, target)
        if named not in SAFE_METHODS:  # The upstream may ignore the header, so it never makes a write a read.
            meant = named
    return meant


def _kind(settings: PathSettings, method: str, sent: Mapping[str, str]) -> Kind:
    if method not in SAFE_METHODS:
        writes = settings.writes(method)
        if writes == "direct":
            return Kind.DIRECT_WRITE
        if writes == "deliver":
            if method not in WRITES:  # If it were sent at once, it could overtake the stored writes.
                raise MethodNotAllowed(f'{method:.20} cannot be stored, so it needs writes = "direct".')
            return Kind.DELIVERY
    elif method not in READS:
        return Kind.DIRECT_READ
    if not settings.is_cached or not _UNCACHED_WITH.isdisjoint(sent):
        return Kind.DIRECT_READ
    if "no-store" in sent.get("cache-control", "").lower():
        return Kind.DIRECT_READ
    is_endless = settings.stream and "text/event-stream" in sent.get("accept", "")
    return Kind.DIRECT_READ if is_endless else Kind.CACHED_READ


def _key_for_upstream(access: Access, key: str) -> str:
    """Derive a key that is unique to this caller.

    The upstream sees all callers as one account, so with equal keys one could get another's response.
    """
    digest = hashlib.sha256(json.dumps([access.route.name, str(access.user.user_id), key]).encode())
    return str(uuid.UUID(bytes=digest.digest()[:16], version=4))  # Some upstreams take nothing but a UUID.


def _length(sent: Mapping[str, str]) -> int | None:
    if not (text := sent.get("content-length", "").strip()):
        return None if "transfer-encoding" in sent else 0
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise IncompleteBody
    return int(text)
