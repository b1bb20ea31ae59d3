"""Which headers cross the relay. Names are in lower case."""

import re
from collections.abc import Collection, Mapping
from enum import Enum, auto
from functools import lru_cache

from relay import events
from relay.credentials import without_prompt
from relay.errors import BadHeader, BadKey
from seawall.config.header_patterns import NEVER_RELAYED, matcher
from seawall.config.relay import RelayConfig
from seawall.http import idempotency_keys

PREFERENCES = ("accept", "accept-language")
_OF_BODY = ("content-encoding", "content-language", "content-type")
_PRECONDITIONS = ("if-match", "if-none-match", "if-unmodified-since")
ON_READS = frozenset(PREFERENCES)
ON_READS_WITH_BODY = frozenset((*PREFERENCES, *_OF_BODY))
ON_WRITES = frozenset((*PREFERENCES, *_OF_BODY, *_PRECONDITIONS))
ON_DIRECT_CALLS = ON_WRITES | {"if-modified-since", "if-range", "last-event-id", "range"}
ON_RESPONSES = frozenset(
    {
        "age",
        "allow",
        "content-disposition",
        "content-language",
        "content-location",
        "content-range",
        "content-type",
        "etag",
        "last-modified",
        "link",
        "location",
        "retry-after",
        "www-authenticate",
    }
)
OF_DELIVERIES = frozenset({"seawall-delay", "seawall-not-before", "seawall-order-key"})

MAX_VALUE_LENGTH = 4096
MAX_NAMES = 1000  # That one process remembers, for one upstream.

# With one of these, a caller could use a method or a path that `callers` does not allow it.
_OVERRIDES = matcher(["x-http-method*", "x-method-override", "x-original-url", "x-rewrite-url"])
# No pattern matches these. They speak of the relay's own network or origin, which the admin shares, or they
# command the proxy in front of it.
_ONLY_BY_NAME = matcher(
    [
        *("forwarded", "via", "x-forwarded-*", "x-real-ip", "proxy-*", "seawall-*", "http2-settings"),
        *("access-control-*", "alt-svc", "clear-site-data", "content-security-policy-*", "nel", "refresh"),
        *("report-to", "reporting-endpoints", "service-worker-allowed", "set-cookie2", "date", "server"),
        *("strict-transport-security", "x-accel-*", "x-sendfile", "x-lighttpd-send-file"),
    ]
)
# The relay acts on these itself, or has its own, so leaving them out drops nothing.
_HANDLED = (NEVER_RELAYED - {"cookie", "set-cookie"}) | {"date", "server", "prefer", "x-request-id"}
_CONDITIONS = frozenset({"if-none-match", "if-modified-since"})

_VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")
_WAIT = re.compile(r'(?:^|,)\s*wait\s*(?:=\s*"?([^,;"]*)[^,]*|(?=[,;]|$))', re.IGNORECASE)
_FOLD = re.compile(r"\r?\n[ \t]+")
_SHARED_CACHE_DIRECTIVE = re.compile(r"(public|private|s-maxage|proxy-revalidate)\b", re.IGNORECASE)


class _Rule(Enum):
    FORWARD = auto()
    DROP = auto()
    NEVER = auto()  # Even where it is a standard header.
    REFUSE = auto()


class HeaderRules:
    """One upstream's rules. What they say of each name is worked out once."""

    def __init__(self, upstream: str, relay: RelayConfig, configured: Collection[str]) -> None:
        self._upstream, self._relay = upstream, relay
        self._requests, self._responses = matcher(relay.request_headers), matcher(relay.response_headers)
        self._unkeyed = matcher(relay.unkeyed_headers)
        self._configured = {name.lower() for name in configured}
        self._token_headers = {"authorization"} | {
            source.removeprefix("header:") for source in relay.token_from if source.startswith("header:")
        }
        self._logged: set[tuple[str, str]] = set()
        self._rule = lru_cache(MAX_NAMES)(self._find_rule)
        self._is_returned = lru_cache(MAX_NAMES)(self._find_if_returned)
        self._is_unkeyed = lru_cache(MAX_NAMES)(self._find_if_unkeyed)
        self.is_ignored_by_hits = lru_cache(MAX_NAMES)(self._find_if_ignored_by_hits)

    def to_upstream(
        self, sent: Mapping[str, str], standard: Collection[str], token: str = ""
    ) -> dict[str, str]:
        """Select the caller's headers to forward. `standard` are those that need no listing."""
        for_one_hop = _listed(sent.get("connection", ""))
        picked = {}
        for name, value in sent.items():
            rule, value = self._rule(name), value.strip(" \t")
            if rule is _Rule.REFUSE:
                raise BadHeader(_refusal(name))
            if not value or name in for_one_hop or name in self._token_headers:
                continue
            if (
                rule is _Rule.NEVER
                or (rule is _Rule.DROP and name not in standard)
                or (token and token in value)
            ):
                if name not in _HANDLED and name not in _CONDITIONS:
                    self.log_dropped("request", name)
            elif len(value) > MAX_VALUE_LENGTH or not _VALUE.fullmatch(value) or value[0].isspace():
                raise BadHeader(f"{name} must be printable text of at most {MAX_VALUE_LENGTH} bytes.")
            else:
                picked[name] = value
        return picked

    def forwards(self, name: str, standard: Collection[str]) -> bool:
        return name in standard or self._rule(name) is _Rule.FORWARD or name in self._relay.request_headers

    def keyed(self, forwarded: Mapping[str, str]) -> dict[str, str]:
        """The headers by which two requests differ."""
        return {name: value for name, value in forwarded.items() if not self._is_unkeyed(name)}

    def to_caller(
        self, received: Mapping[str, str], *, decoded: bool, direct: bool = False
    ) -> dict[str, str]:
        """Select the upstream's headers. `decoded` says that the body has lost its Content-Encoding."""
        for_one_hop = _listed(received.get("connection", ""))
        picked = {}
        for name, value in received.items():
            name, value = name.lower(), _FOLD.sub(" ", value).strip(" \t")
            if name == "content-encoding":
                wanted = not decoded and value.lower() != "identity"
            elif direct and name in ("content-length", "accept-ranges"):
                wanted = not decoded
            elif direct and name == "cache-control" and "*" in self._relay.response_headers:
                wanted, value = True, _private(value)
            else:
                wanted = self._is_returned(name) and name not in for_one_hop
            if wanted and _VALUE.fullmatch(value):
                picked[name] = without_prompt(value) if name == "www-authenticate" else value
            elif name not in _HANDLED:
                self.log_dropped("response", name)
        return picked

    def log_dropped(self, direction: str, name: str) -> None:
        if (direction, name) not in self._logged and len(self._logged) < MAX_NAMES:
            self._logged.add((direction, name))
            last = " No more names will be logged." if len(self._logged) == MAX_NAMES else ""
            events.header_dropped(upstream=self._upstream, direction=direction, name=name[:128], note=last)

    def _find_rule(self, name: str) -> _Rule:
        if name in self._configured:  # A caller cannot replace one that the configuration sets.
            return _Rule.NEVER
        if name in self._relay.request_headers:
            return _Rule.FORWARD
        if name.startswith("seawall-") and name not in OF_DELIVERIES:
            return _Rule.REFUSE
        if name in NEVER_RELAYED or _ONLY_BY_NAME.fullmatch(name) or not self._requests.fullmatch(name):
            return _Rule.DROP
        return _Rule.REFUSE if _OVERRIDES.fullmatch(name) else _Rule.FORWARD

    def _find_if_returned(self, name: str) -> bool:
        if name in ON_RESPONSES or name in self._relay.response_headers:
            return True
        is_open_to_patterns = name not in NEVER_RELAYED and not _ONLY_BY_NAME.fullmatch(name)
        return is_open_to_patterns and bool(self._responses.fullmatch(name))

    def _find_if_unkeyed(self, name: str) -> bool:
        # A header that is listed by name matters to the upstream, unless the operator says otherwise.
        matters = (
            name in self._relay.request_headers and "unkeyed_headers" not in self._relay.model_fields_set
        )
        return not matters and name not in ON_DIRECT_CALLS and bool(self._unkeyed.fullmatch(name))

    def _find_if_ignored_by_hits(self, name: str) -> bool:
        """Whether a cached read gets the same answer whatever this header says."""
        if name in self._token_headers:
            return True
        is_read_by_relay = name in NEVER_RELAYED or name.startswith(("x-forwarded-", "seawall-"))
        return self._is_unkeyed(name) and not is_read_by_relay and self._rule(name) is not _Rule.REFUSE


def without_conditions(forwarded: Mapping[str, str]) -> dict[str, str]:
    """The relay answers these itself for a cached read."""
    return {name: value for name, value in forwarded.items() if name not in _CONDITIONS}


def preferred_wait(sent: Mapping[str, str]) -> str | None:
    """The value of `wait` in `Prefer`, or None if there is no such preference."""
    found = _WAIT.search(sent.get("prefer", ""))
    return None if found is None else found[1] or ""


def without_wait(forwarded: Mapping[str, str]) -> dict[str, str]:
    """`Prefer: wait` is for the relay, and must not make a repeat of a delivery look like another write."""
    if not _WAIT.search(prefer := forwarded.get("prefer", "")):
        return dict(forwarded)
    changed = {**forwarded, "prefer": _WAIT.sub("", prefer).strip(", ")}
    return {name: value for name, value in changed.items() if value}


def idempotency_key(sent: Mapping[str, str]) -> str:
    """The caller's key, or "" if there is none."""
    if "idempotency-key" not in sent:
        return ""
    if (key := idempotency_keys.parse(sent["idempotency-key"])) is None:
        raise BadKey
    return key


def _listed(connection: str) -> Collection[str]:
    return {name.strip() for name in connection.lower().split(",")} if connection else ()


def _private(cache_control: str) -> str:
    """The response was fetched with a token, so no cache between the relay and its caller may keep it."""
    directives = (each.strip() for each in cache_control.split(","))
    return ", ".join(["private", *(it for it in directives if it and not _SHARED_CACHE_DIRECTIVE.match(it))])


def _refusal(name: str) -> str:
    if name.startswith("seawall-"):
        known = ", ".join(sorted(each.title() for each in OF_DELIVERIES))
        return f"{name.title():.60} is not a header of the relay. Those are {known}."
    return f"{name.title():.60} changes what a request does, so `request_headers` must list it by name."
