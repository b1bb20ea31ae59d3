"""The cache key and tags of a read, and the tags that a write invalidates."""

import hashlib
from collections.abc import Iterator, Mapping

from relay.config.path_patterns import filled, pattern, segments
from relay.messages import headers, rewriting, targets
from relay.routes import PathSettings, Route

BENEATH = "/**"
# Deeper paths share the tags of this depth, so that a read or a write has a bounded number of tags.
MAX_DEPTH = 16

_FORMAT = 4
_MAX_TAG_LENGTH = 200


def tags_of(route: Route, target: str, settings: PathSettings) -> list[str]:
    """The first is the tag of the read's own path."""
    name, path = route.name, targets.resource(target)
    others = {_beneath(name, each) for each in _above(path)} | {f"relay:{name}"}
    others.update(_tag(name, tag, values) for rule, values in settings.matches for tag in rule.tags)
    # A write may invalidate a pattern, so each pattern that this path matches is one of its tags.
    for dropped in route.invalidated_patterns:
        if (values := pattern(dropped).match(segments(target.partition("?")[0]))) is not None:
            others.add(_tag(name, dropped, values))
    return [_own(name, path), *sorted(others)]


def key_of(
    route: Route,
    method: str,
    target: str,
    keyed: Mapping[str, str | None],
    body: bytes,
    settings: PathSettings,
    tags: list[str],
) -> str:
    """It covers what is sent, so callers share an entry only if the upstream gives them the same answer.

    It also covers the settings, so that entries stored under earlier ones are not found.
    """
    lifetimes = settings.read_ttl, settings.not_found_ttl, settings.stale_if_error
    head = ascii([route.identity, method, target, sorted(keyed.items()), lifetimes, tags])
    return key_prefix(route.name, tags[0]) + hashlib.sha256(f"{head}\n".encode() + body).hexdigest()


def key_prefix(upstream: str, path_tag: str) -> str:
    return f"relay:{_FORMAT}:{upstream}:{_digest(path_tag)[:16]}:"


def invalidated_by(
    route: Route, method: str, target: str, sent: Mapping[str, str], received: Mapping[str, str]
) -> set[str]:
    """The tags of the reads that a write makes out of date. `received` are its response's headers."""
    name, path = route.name, targets.resource(target)
    tags = {_own(name, each) for each in (path, *_above(path))}
    if "DELETE" in (method, headers.meant_method(method, sent)) or path.count("/") > MAX_DEPTH:
        tags.add(tag_beneath(name, target))
    for reference in filter(None, map(received.get, ("location", "content-location"))):
        if (rest := rewriting.resolve(reference, route, target)[1]) is not None:
            tags.add(path_tag(name, rest.partition("#")[0]))
    for rule, values in route.settings_for(target).matches:
        tags.update(_tag(name, each, values) for each in rule.invalidates)
    return tags


def path_tag(upstream: str, target: str) -> str:
    """The tag of every read of a path, whatever its query."""
    return _own(upstream, targets.resource(target))


def tag_beneath(upstream: str, target: str) -> str:
    """The tag of every read beneath a path."""
    return _beneath(upstream, "/".join(targets.resource(target).split("/")[: MAX_DEPTH + 1]))


def _above(path: str) -> Iterator[str]:
    parts = path.split("/") if path != "/" else []
    return ("/".join(parts[:depth]) or "/" for depth in range(1, min(len(parts), MAX_DEPTH + 2)))


def _own(upstream: str, path: str) -> str:
    return _short(f"relay:{upstream}:{path}")


def _beneath(upstream: str, path: str) -> str:
    return f"relay:{upstream}" if path == "/" else _own(upstream, path + BENEATH)


def _tag(upstream: str, template: str, values: Mapping[str, str]) -> str:
    text = filled(template, values)
    return path_tag(upstream, text) if template.startswith("/") else _short(text)


def _short(tag: str) -> str:
    return tag if len(tag) <= _MAX_TAG_LENGTH else f"{tag[:100]}#{_digest(tag)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
