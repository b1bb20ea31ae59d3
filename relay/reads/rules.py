"""Applies the path rules: the cache key, lifetimes and tags of a read, and what a write invalidates."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pydantic import SecretStr

from relay import targets
from relay.access import Route
from seawall.config.path_patterns import filled, pattern, segments
from seawall.config.relay import PathRule, RelayConfig
from seawall.config.upstreams import UpstreamConfig
from seawall.config.values import revealed

_FORMAT = 2
_MAX_TAG_LENGTH = 200


@dataclass(frozen=True)
class ReadRules:
    """Where one read is cached, and for how long."""

    key: str
    tags: list[str]
    ttl: float
    not_found_ttl: float
    stale_if_error: float


def entry_for(route: Route, target: str, forwarded: Mapping[str, str]) -> ReadRules:
    relay, path = route.relay, segments(target.partition("?")[0])
    matches = list(_matches(relay, path))

    def setting(name: str) -> float:
        values = (getattr(rule, name) for rule, _ in matches)
        return float(next((value for value in values if value is not None), getattr(relay, name)))

    tags = {f"relay:{route.name}", path_tag(route.name, target)}
    tags.update(_tag(route.name, tag, values) for rule, values in matches for tag in rule.tags)
    # A write may invalidate a pattern, so each pattern that this path matches is one of its tags.
    for dropped in {each for rule in relay.paths.values() for each in rule.invalidates if each[0] == "/"}:
        if (values := pattern(dropped).match(path)) is not None:
            tags.add(_tag(route.name, dropped, values))
    ttl = setting("read_ttl")
    rules = sorted(tags), ttl, min(ttl, setting("not_found_ttl")), setting("stale_if_error")
    # The key covers all that is sent, so callers share an entry only if the upstream cannot tell them apart.
    # It also covers the rules, so that entries stored under earlier rules are not found.
    configured = {name: secret.get_secret_value() for name, secret in route.upstream.headers.items()}
    url = revealed(route.upstream.url)
    parts: list[object] = [url, target, dict(forwarded), configured, relay.response_headers, rules]
    if route.upstream.query or route.upstream.oauth2:
        parts.append(_identity(route.upstream))
    return ReadRules(f"relay:{_FORMAT}:{route.name}:{_digest(json.dumps(parts, sort_keys=True))}", *rules)


def _identity(upstream: UpstreamConfig) -> list[dict[str, str]]:
    """What else tells the upstream who is asking."""
    tables: list[Mapping[str, str | SecretStr]] = [upstream.query]
    if oauth2 := upstream.oauth2:
        tables += [oauth2.params, {"url": oauth2.token_url, "id": oauth2.client_id, "scope": oauth2.scope}]
    return [{name: revealed(value) for name, value in table.items()} for table in tables]


def invalidated_by(upstream: str, relay: RelayConfig | None, target: str) -> set[str]:
    """The tags of the reads that a write makes out of date."""
    matches = _matches(relay, segments(target.partition("?")[0])) if relay else ()
    configured = {_tag(upstream, each, values) for rule, values in matches for each in rule.invalidates}
    return {path_tag(upstream, target), *configured}


def path_tag(upstream: str, target: str) -> str:
    return _short(f"relay:{upstream}:{targets.resource(target)}")


def _matches(relay: RelayConfig, path: list[str]) -> Iterator[tuple[PathRule, dict[str, str]]]:
    for text, rule in relay.paths.items():
        if (values := pattern(text).match(path)) is not None:
            yield rule, values


def _tag(upstream: str, template: str, values: Mapping[str, str]) -> str:
    text = filled(template, values)
    return path_tag(upstream, text) if template.startswith("/") else _short(text)


def _short(tag: str) -> str:
    return tag if len(tag) <= _MAX_TAG_LENGTH else f"{tag[:100]}#{_digest(tag)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
