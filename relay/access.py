"""Access control: which upstreams the relay serves, and which methods and paths each caller may use."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from relay import targets
from relay.errors import NotAllowed, UnknownUpstream
from relay.headers import HeaderRules
from seawall.config import config
from seawall.config.path_patterns import is_wild, pattern, segments
from seawall.config.relay import GROUP_PREFIX, Caller, DeliveryConfig, RelayConfig
from seawall.config.upstreams import UpstreamConfig
from seawall.config.values import revealed
from seawall.identities import Identity
from seawall.processes.state import per_process


@dataclass(frozen=True, eq=False)
class Route:
    """An upstream that has a `relay` table."""

    name: str
    upstream: UpstreamConfig
    relay: RelayConfig

    @cached_property
    def headers(self) -> HeaderRules:
        return HeaderRules(self.name, self.relay, self.upstream.headers)

    @cached_property
    def has_cached_reads(self) -> bool:
        """Whether anything may be cached that a write makes out of date."""
        rules = self.relay.paths.values()
        by_rule = any(rule.read_ttl or rule.invalidates for rule in rules)
        return self.relay.mode == "durable" or self.relay.read_ttl > 0 or by_rule

    @cached_property
    def identity(self) -> str:
        """A digest of the settings that decide what the upstream answers and what is kept of it."""
        upstream = self.upstream
        account = upstream.oauth2 and [
            upstream.oauth2.token_url,
            upstream.oauth2.client_id,
            upstream.oauth2.scope,
            upstream.oauth2.params,
        ]
        parts = [upstream.url, upstream.headers, upstream.query, account, self.relay.response_headers]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=revealed).encode()).hexdigest()

    @property
    def allows_resends(self) -> bool:
        """Whether a write of any method may be sent again after an attempt that may have been processed."""
        return self.upstream.honours_idempotency_key or self.relay.delivery.at_least_once


@dataclass(frozen=True)
class Access:
    """What one user may do on one route: the union of the `callers` entries for the user and their groups."""

    route: Route
    user: Identity
    entries: Sequence[Caller]

    @cached_property
    def rate(self) -> str | None:
        return next((entry.rate for entry in self.entries if entry.rate), self.route.relay.rate)

    def check(self, method: str, target: str) -> None:
        methods = {"HEAD", "GET"} if method == "HEAD" else {method}
        paths = [path for entry in self.entries if entry.methods & methods for path in entry.paths]
        if "/**" not in paths and not any(_covers(path, target) for path in paths):
            raise NotAllowed


@per_process
def _routes() -> dict[str, Route]:
    return {name: Route(name, each, each.relay) for name, each in config().upstreams.items() if each.relay}


def find_route(name: str) -> Route | None:
    return _routes().get(name)


def delivery_policy(name: str) -> DeliveryConfig:
    """The upstream's delivery settings, or the defaults if it is no longer configured."""
    return route.relay.delivery if (route := find_route(name)) else DeliveryConfig()


def route_names() -> list[str]:
    return sorted(_routes())


def routes() -> list[Route]:
    return list(filter(None, map(find_route, route_names())))


def access_of(user: Identity, name: str) -> Access:
    """A missing and a forbidden upstream raise the same error, so that callers cannot discover names."""
    route = find_route(name)
    entries = [entry for entry in route.relay.callers if _names(entry, user)] if route else []
    if route is None or not entries:
        raise UnknownUpstream
    return Access(route, user, entries)


def _names(entry: Caller, user: Identity) -> bool:
    if entry.name.startswith(GROUP_PREFIX):
        return entry.name.removeprefix(GROUP_PREFIX) in user.groups
    return entry.name == user.name


def _covers(allowed: str, target: str) -> bool:
    wanted, path = pattern(allowed), segments(target.partition("?")[0])
    # Wildcards match one true segment, since many servers read /orders/7%2Frefund as /orders/7/refund.
    return wanted.match(path) is not None and all(
        targets.is_one_segment(segment)
        for part, segment in zip(wanted.parts, path, strict=False)
        if is_wild(part)
    )
