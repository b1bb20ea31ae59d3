"""The upstreams that the relay serves, and the settings that apply to each of their paths."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from outbound.config import UpstreamConfig
from relay.config import config
from relay.config.path_patterns import pattern, segments
from relay.config.schema import MODES, DeliveryConfig, PathRule, RelayConfig
from relay.messages.headers import HeaderRules
from seawall.config.values import revealed
from seawall.processes.state import per_process

Match = tuple[PathRule, dict[str, str]]  # A rule, and what its placeholders stand for.


class PathSettings:
    """Each setting comes from the first matching rule that has it, or else from the `relay` table.

    A lifetime is None if nobody has written it out, which leaves it to the upstream's response.
    """

    def __init__(self, relay: RelayConfig, matches: Sequence[Match]) -> None:
        self.matches = matches
        levels: list[Any] = [*(rule for rule, _ in matches), relay]

        def first(name: str, among: list[Any] = levels) -> Any:
            return next((value for level in among if (value := getattr(level, name)) is not None), None)

        self.stream: bool = first("stream")
        self.read_ttl: float | None = first("read_ttl")
        self.not_found_ttl: float | None = first("not_found_ttl")
        self.stale_if_error: float | None = first("stale_if_error")
        # A path that is never cached must not inherit `stale_if_error` from a more general rule.
        if self.read_ttl == 0:
            setter = next(index for index, level in enumerate(levels) if level.read_ttl is not None)
            self.stale_if_error = first("stale_if_error", levels[: setter + 1])
        self.is_cached = self.read_ttl != 0 or bool(self.stale_if_error)
        self._writes: list[str] = [level.writes for level in levels if level.writes]
        self._writes.append(MODES[relay.mode]["writes"])

    def writes(self, method: str) -> str:
        """Return the `writes` setting for this method.

        "read" applies only to POST. Other methods use the next matching rule, or else the mode's default.
        """
        return next(way for way in self._writes if way != "read" or method == "POST")


@dataclass(frozen=True, eq=False)
class Route:
    """An upstream that has a `relay` table."""

    name: str
    upstream: UpstreamConfig
    relay: RelayConfig

    def settings_for(self, target: str) -> PathSettings:
        if not self.relay.paths:
            return self._own_settings
        path = segments(target.partition("?")[0])
        found = ((rule, pattern(text).match(path)) for text, rule in self.relay.paths.items())
        return PathSettings(self.relay, [(rule, values) for rule, values in found if values is not None])

    @cached_property
    def _own_settings(self) -> PathSettings:
        return PathSettings(self.relay, ())

    @cached_property
    def headers(self) -> HeaderRules:
        upstream, configured = self.upstream, list(self.upstream.headers)
        if upstream.oauth2:
            configured.append("authorization")
        if self.relay.delivery.signing_secrets:
            configured += ["webhook-id", "webhook-timestamp", "webhook-signature"]
        # Seawall sends its own trace headers, which continue the caller's trace.
        if upstream.send_request_id and config().telemetry.opentelemetry:
            configured += ["traceparent", "tracestate"]
        return HeaderRules(self.name, self.relay, configured)

    @cached_property
    def has_cached_reads(self) -> bool:
        """Whether anything may be cached that a write makes out of date."""
        rules = self.relay.paths.values()
        by_rule = any(rule.read_ttl or rule.stale_if_error or rule.invalidates for rule in rules)
        return by_rule or self._own_settings.is_cached

    @cached_property
    def invalidated_patterns(self) -> frozenset[str]:
        """The path patterns that some rule lists in `invalidates`."""
        return frozenset(it for rule in self.relay.paths.values() for it in rule.invalidates if it[0] == "/")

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
