"""Applies the path rules: the cache key, lifetimes and tags of a read, and what a write invalidates."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from relay import targets
from relay.access import Route
from relay.locations import called_at
from seawall.config.path_patterns import filled, pattern, segments
from seawall.config.relay import PathRule, RelayConfig

_FORMAT = 3
_MAX_TAG_LENGTH = 200


@dataclass(frozen=True)
class ReadRules:
    """Where one read is cached, and for how long."""

    key: str
    tags: list[str]
    ttl: float
    not_found_ttl: float
    stale_if_error: float


def entry_for(
    route: Route, target: str, forwarded: Mapping[str, str], method: str = "GET", body: bytes = b""
) -> ReadRules:
    relay, path = route.relay, segments(target.partition("?")[0])
    matches = list(_matches(relay, path))

    def setting(name: str) -> float:
        values = (getattr(rule, name) for rule, _ in matches)
        return float(next((value for value in values if value is not None), getattr(relay, name)))

    own_tag = path_tag(route.name, target)
    tags = {f"relay:{route.name}", own_tag}
    tags.update(_tag(route.name, tag, values) for rule, values in matches for tag in rule.tags)
    # A write may invalidate a pattern, so each pattern that this path matches is one of its tags.
    for dropped in {each for rule in relay.paths.values() for each in rule.invalidates if each[0] == "/"}:
        if (values := pattern(dropped).match(path)) is not None:
            tags.add(_tag(route.name, dropped, values))
    ttl = setting("read_ttl")
    rules = sorted(tags), ttl, min(ttl, setting("not_found_ttl")), setting("stale_if_error")
    # The key covers what is sent, so callers share an entry only if the upstream gives them the same answer.
    # It also covers the rules, so that entries stored under earlier rules are not found.
    parts = [
        route.identity,
        method,
        target,
        route.headers.keyed(forwarded),
        hashlib.sha256(body).hexdigest(),
        rules,
    ]
    return ReadRules(_key_prefix(route.name, own_tag) + _digest(json.dumps(parts, sort_keys=True)), *rules)


def cached_under(url: str) -> tuple[str, str] | None:
    """The tag and the key prefix that all cached reads of a URL's path have, whatever their query."""
    if (found := called_at(url)) is None:
        return None
    return (tag := path_tag(*found)), _key_prefix(found[0], tag)


def _key_prefix(upstream: str, tag: str) -> str:
    return f"relay:{_FORMAT}:{upstream}:{_digest(tag)[:16]}:"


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
