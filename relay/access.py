"""Access control: which upstreams the relay serves, and which methods and paths each caller may use."""

from collections.abc import Sequence
from dataclasses import dataclass

from relay import targets
from relay.errors import NotAllowed, UnknownUpstream
from seawall.config import config
from seawall.config.path_patterns import is_wild, pattern, segments
from seawall.config.relay import GROUP_PREFIX, Caller, DeliveryConfig, RelayConfig
from seawall.config.upstreams import UpstreamConfig
from seawall.identities import Identity


@dataclass(frozen=True)
class Route:
    """An upstream that has a `relay` table."""

    name: str
    upstream: UpstreamConfig
    relay: RelayConfig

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

    @property
    def rate(self) -> str | None:
        return next((entry.rate for entry in self.entries if entry.rate), self.route.relay.rate)

    def check(self, method: str, target: str) -> None:
        methods = {"HEAD", "GET"} if method == "HEAD" else {method}
        paths = [path for entry in self.entries if entry.methods & methods for path in entry.paths]
        if "/**" not in paths and not any(_covers(path, target) for path in paths):
            raise NotAllowed


def find_route(name: str) -> Route | None:
    upstream = config().upstreams.get(name)
    if upstream is None or upstream.relay is None:
        return None
    return Route(name, upstream, upstream.relay)


def delivery_policy(name: str) -> DeliveryConfig:
    """The upstream's delivery settings, or the defaults if it is no longer configured."""
    return route.relay.delivery if (route := find_route(name)) else DeliveryConfig()


def route_names() -> list[str]:
    return sorted(name for name, upstream in config().upstreams.items() if upstream.relay)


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
