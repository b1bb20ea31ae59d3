"""Access control: which methods and paths of an upstream each caller may use."""

from collections.abc import Sequence
from typing import NamedTuple

from relay.config.path_patterns import is_wild, pattern, segments
from relay.config.schema import GROUP_PREFIX, Caller
from relay.errors import NotAllowed, UnknownUpstream
from relay.messages import targets
from relay.routes import Route, find_route
from seawall.identities import Identity


class Access(NamedTuple):
    """What one user may do on one route: the union of the `callers` entries for the user and their groups."""

    route: Route
    user: Identity
    entries: Sequence[Caller]
    rate: str | None

    def check(self, method: str, target: str) -> None:
        for entry in self.entries:
            methods = entry.methods
            has_method = methods is None or method in methods or (method == "HEAD" and "GET" in methods)
            if has_method and ("/**" in entry.paths or any(_covers(path, target) for path in entry.paths)):
                return
        raise NotAllowed


def access_of(user: Identity, name: str) -> Access:
    """A missing and a forbidden upstream raise the same error, so that callers cannot discover names."""
    route = find_route(name)
    entries = [entry for entry in route.relay.callers if _names(entry, user)] if route else []
    if route is None or not entries:
        raise UnknownUpstream
    rates = [entry.rate for entry in entries if entry.rate]
    return Access(route, user, entries, rates[0] if rates else route.relay.rate)


def _names(entry: Caller, user: Identity) -> bool:
    if entry.name.startswith(GROUP_PREFIX):
        return entry.name.removeprefix(GROUP_PREFIX) in user.groups
    return entry.name == user.name


def _covers(allowed: str, target: str) -> bool:
    wanted, path = pattern(allowed), segments(target.partition("?")[0])
    # A wildcard must not match an encoded slash, since many servers read /orders/7%2Frefund as
    # /orders/7/refund.
    return wanted.match(path) is not None and all(
        targets.is_one_segment(segment)
        for part, segment in zip(wanted.parts, path, strict=False)
        if is_wild(part)
    )
