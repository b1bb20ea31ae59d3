"""Finds the cached reads that an operator means by a URL."""

from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from cache_app.operations import CachedURL
from outbound.forwarding import addresses_of
from relay.errors import Refusal
from relay.messages import targets
from relay.mounts import url_prefix
from relay.reads import keys
from relay.routes import route_names
from seawall.interfaces.parsing import spelled_as


def cached_under(url: str) -> Iterator[CachedURL]:
    """All the reads of a URL's path, whatever their query. A last `*` or `**` adds the paths beneath it."""
    for upstream, target in called_at(url):
        path = target.partition("?")[0]
        parent, _, last = path.removesuffix("/").rpartition("/")
        is_wild = last in ("*", "**")
        tag = keys.path_tag(upstream, parent if is_wild else path)
        tags = [tag, keys.tag_beneath(upstream, parent)] if is_wild else [tag]
        yield CachedURL(tags, keys.key_prefix(upstream, tag))


def called_at(url: str) -> list[tuple[str, str]]:
    """The upstream and target of a relay URL, with or without its host, or of the upstream's own URL.

    Several upstreams may lead to one URL, and each has its own copy of it.
    """
    path, _, query = url.strip().partition("#")[0].partition("?")
    found = []
    with suppress(Refusal, ValueError):
        if urlsplit(path).netloc:
            rests = {name: addresses_of(name).rest_of(path) for name in route_names()}
            found += [(name, rest) for name, rest in rests.items() if rest is not None]
        if url_prefix():
            name, slash, rest = f"/{path}".partition(url_prefix())[2].partition("/")
            if (name := spelled_as(name, route_names())) in route_names():
                found.append((name, slash + rest))
        return [(name, targets.clean(rest.encode(), query.encode())) for name, rest in found]
    return []
