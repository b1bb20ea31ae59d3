"""A caller's request once it has been admitted, and how the configuration says to serve it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from relay import headers, rewriting
from relay.access import Access, Route
from relay.errors import BadHeader, BadTarget, IncompleteBody
from relay.responses import UpstreamResponse
from seawall.config.path_patterns import pattern, segments
from seawall.config.relay import MODES, READS, PathRule, RelayConfig


class Kind(Enum):
    CACHED_READ = auto()
    DIRECT_READ = auto()
    DIRECT_WRITE = auto()
    DELIVERY = auto()


@dataclass(slots=True)
class Incoming:
    access: Access
    route: Route
    method: str
    target: str
    sent: Mapping[str, str]  # Every header that the caller sent.
    token: str
    mount: str  # The absolute URL under which this caller reaches the upstream.
    kind: Kind
    streams: bool
    length: int | None  # Of the body. None if it is chunked.

    @property
    def is_read(self) -> bool:
        return self.kind in (Kind.CACHED_READ, Kind.DIRECT_READ)

    def forwarded(self, kind: Kind | None = None) -> dict[str, str]:
        """The headers for the upstream. Raises `BadHeader`."""
        kind, select = kind or self.kind, self.route.headers.to_upstream
        if kind is Kind.CACHED_READ:
            standard = headers.ON_READS if self.length == 0 else headers.ON_READS_WITH_BODY
            picked = select(self.sent, standard, self.token)
            return headers.without_conditions(picked) if self.method in READS else picked
        if kind is Kind.DELIVERY:
            return headers.without_wait(select(self.sent, headers.ON_WRITES, self.token))
        return select(self.sent, headers.ON_DIRECT_CALLS, self.token)

    def with_relay_urls(self, response: UpstreamResponse) -> UpstreamResponse:
        """A whole response, with the upstream's URLs rewritten for this caller."""
        return rewriting.for_caller(response, self.route, self.target, self.mount)


def admit(
    access: Access, method: str, target: str, sent: Mapping[str, str], token: str, mount: str
) -> Incoming:
    """Raises a `Refusal`. The caller's rate is not checked here, because that may block."""
    access.check(method, target)
    if token and token in target:
        raise BadTarget("The URL has your relay token in it, which the upstream must not get.")
    route = access.route
    kind, streams = kind_of(route.relay, method, target)
    if (
        kind is Kind.CACHED_READ
        and streams
        and ("range" in sent or "text/event-stream" in sent.get("accept", ""))
    ):
        kind = Kind.DIRECT_READ
    if kind is Kind.DIRECT_WRITE and (unusable := sent.keys() & headers.OF_DELIVERIES):
        raise BadHeader(f'{min(unusable).title()} needs writes = "deliver", but this write is sent at once.')
    return Incoming(access, route, method, target, sent, token, mount, kind, streams, _length(sent))


def kind_of(relay: RelayConfig, method: str, target: str) -> tuple[Kind, bool]:
    """How to serve a request, and whether its bodies may be streamed."""
    rules: list[PathRule | RelayConfig] = [relay]
    if relay.paths:
        path = segments(target.partition("?")[0])
        rules[:0] = [rule for text, rule in relay.paths.items() if pattern(text).match(path) is not None]
    streams = next(rule.stream for rule in rules if rule.stream is not None)
    if method not in READS:
        # Only a POST can be a read. Other methods go by the next rule, or else by the mode.
        ways = (rule.writes for rule in rules if rule.writes and (rule.writes != "read" or method == "POST"))
        writes = next(ways, MODES[relay.mode]["writes"])
        if writes != "read":
            return Kind.DELIVERY if writes == "deliver" else Kind.DIRECT_WRITE, streams
    ttl = next(rule.read_ttl for rule in rules if rule.read_ttl is not None)
    # Even with no lifetime, the durable relay shares simultaneous reads and keeps an answer for outages.
    is_cached = ttl > 0 or (relay.mode == "durable" and not streams)
    return Kind.CACHED_READ if is_cached else Kind.DIRECT_READ, streams


def _length(sent: Mapping[str, str]) -> int | None:
    if not (text := sent.get("content-length", "").strip()):
        return None if "transfer-encoding" in sent else 0
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise IncompleteBody
    return int(text)
