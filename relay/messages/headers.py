"""Which headers cross the relay. Names are in lower case."""

import re
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache

from outbound.forwarding import secrets_of
from relay import events, mounts
from relay.config.header_patterns import COOKIES, NEVER_RELAYED, matcher
from relay.config.schema import RelayConfig
from relay.errors import BadHeader, BadKey
from seawall.http import idempotency_keys

PREFERENCES = ("accept", "accept-language")
# These headers describe a write and never hold a credential, so their values may be shown.
STANDARD = frozenset(
    {
        *(*PREFERENCES, "content-encoding", "content-language", "content-type"),
        *("if-match", "if-none-match", "if-unmodified-since"),
    }
)
OF_DELIVERIES = frozenset({"seawall-delay", "seawall-not-before", "seawall-order-key"})
METHOD_OVERRIDES = frozenset({"x-http-method", "x-http-method-override", "x-method-override"})

MAX_VALUE_LENGTH = 16_384
MAX_NAMES = 1000  # The most header names that one process remembers for one upstream.

# With one of these, a caller could use a path that `callers` does not allow it.
_URL_OVERRIDES = ("x-original-url", "x-rewrite-url")
# Proxies in front of the relay add these. They describe the site's own network and users, so they are not
# sent to the upstream.
_OF_OWN_NETWORK = matcher(
    [
        *("forwarded", "via", "cdn-loop", "x-forwarded-*", "x-original-forwarded-*", "x-scheme"),
        *(
            "proxy-connection",
            "x-real-ip",
            "x-client-ip",
            "true-client-ip",
            "x-request-start",
            "x-queue-start",
        ),
        *("cf-connecting-ip*", "cf-ip*", "cf-ray", "cf-visitor", "cf-access-jwt-*", "cf-access-auth*"),
        *("cloudfront-forwarded-*", "cloudfront-viewer-*", "x-amz-cf-id", "x-amzn-oidc-*", "x-envoy-*"),
        *("x-arr-log-id", "x-arr-ssl", "x-azure-clientip", "x-azure-socketip", "x-azure-ref", "x-azure-fdid"),
        *(
            "x-goog-iap-*",
            "x-goog-authenticated-*",
            "x-ms-client-principal*",
            "x-ms-token-*",
            "x-auth-request-*",
        ),
        *("fastly-client-ip", "fly-client-ip", "fly-forwarded-*", "fly-region", "fly-request-id"),
        *("access-control-*", "http2-settings"),
    ]
)
# These response headers are withheld. A browser would apply them to the relay's origin, which the admin
# shares, or the proxy in front of the relay would obey them.
_OF_OWN_ORIGIN = matcher(
    [
        *("access-control-*", "alt-svc", "clear-site-data", "content-security-policy*", "nel", "refresh"),
        *("report-to", "reporting-endpoints", "service-worker-allowed", "strict-transport-security"),
        *("x-accel-*", "x-sendfile", "x-lighttpd-send-file", "fly-replay", "proxy-*", "via", "seawall-*"),
        *("*cdn-cache-control", "surrogate-*", "edge-control", "akamai-cache-control", "x-litespeed-*"),
    ]
)
_OF_CACHING = frozenset({"cache-control", "pragma"})
_SET_BY_SERVER = frozenset({"date", "server"})
# Clients change these from one try to the next, so they never make two requests different.
_PER_ATTEMPT = matcher(
    [
        *("cache-control", "pragma", "idempotency-key", "date", "priority", "postman-token", "amz-sdk-*"),
        *("x-stainless-retry-count", "x-stainless-*timeout", "x-stripe-client-telemetry", "x-retry-count"),
        *(
            "client-request-id",
            "x-client-request-id",
            "x-ms-client-request-id",
            "correlation-id",
            "x-trace-id",
        ),
        *("uber-trace-id", "elastic-apm-traceparent", "newrelic", "x-newrelic-*", "request-context"),
    ]
)

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
_VALUE = re.compile(r"(?![\x85\xa0])[\t\x20-\x7e\x80-\xff]*")  # requests refuses any leading space.
_WAIT = re.compile(r'(?:^|,)\s*wait\s*(?:=\s*"?([^,;"]*)[^,]*|(?=[,;]|$))', re.IGNORECASE)
_FOLD = re.compile(r"\r?\n[ \t]+")


class Rule(Enum):
    PASS = auto()
    HANDLE = auto()  # The relay consumes or replaces the header, so its removal is not logged.
    WITHHOLD = auto()
    REFUSE = auto()


class HeaderRules:
    """One upstream's rules. What they say of each name is worked out once."""

    def __init__(self, upstream: str, relay: RelayConfig, configured: Collection[str]) -> None:
        self._upstream, self._relay = upstream, relay
        self._refused, self._unkeyed = matcher(relay.refused_headers), matcher(relay.unkeyed_headers)
        self._configured = {name.lower().replace("_", "-") for name in configured}
        self._read_to_admit = {"authorization", "origin", "sec-fetch-site", *mounts.origin_headers()}
        self._read_to_admit.update(source.removeprefix("header:") for source in relay.token_from)
        self._logged: set[tuple[str, str]] = set()
        self._is_per_request = lru_cache(MAX_NAMES)(self._find_if_per_request)
        self.is_ignored_by_hits = lru_cache(MAX_NAMES)(self._find_if_ignored_by_hits)
        self.request_rule = lru_cache(MAX_NAMES)(self._find_request_rule)
        self._response_rule = lru_cache(MAX_NAMES)(self._find_response_rule)
        self.is_unkeyed = lru_cache(MAX_NAMES)(self._find_if_unkeyed)

    def to_upstream(
        self, sent: Mapping[str, str], credential_headers: Collection[str] = (), token: str = ""
    ) -> dict[str, str]:
        """Select the caller's headers to forward. One that should pass and cannot raises `BadHeader`."""
        for_one_hop = _listed(sent.get("connection", ""))
        picked = {}
        for name, value in sent.items():
            rule = self.request_rule(name)
            if rule is Rule.HANDLE or name in credential_headers or name in for_one_hop:
                continue
            if rule is Rule.REFUSE:
                raise BadHeader(self._why_refused(name))
            value = value.strip(" \t")
            if rule is Rule.WITHHOLD or (token and token in value):
                self._log_withheld("request", name)
            elif len(value) > MAX_VALUE_LENGTH or not _VALUE.fullmatch(value):
                raise BadHeader(f"{name} must be printable text of at most {MAX_VALUE_LENGTH} bytes.")
            elif value or name != "content-type":  # WSGI servers give an empty one if none was sent.
                picked[name] = value
        return picked

    def keyed(self, forwarded: Mapping[str, str]) -> dict[str, str]:
        """Return the headers that count when two requests are compared, as for a cache key."""
        return {name: value for name, value in forwarded.items() if not self.is_unkeyed(name)}

    def shareable(self, received: Mapping[str, str]) -> dict[str, str]:
        """A response's headers, without those that answer one request alone, such as its id."""
        return {
            name: it for name, it in received.items() if name in _OF_CACHING or not self._is_per_request(name)
        }

    def to_caller(self, status: int, received: Mapping[str, str], *, decoded: bool) -> dict[str, str]:
        """Select the upstream's headers, without its secrets. A `decoded` body has lost its encoding."""
        for_one_hop, redact = (
            _listed(received.get("connection", "")),
            secrets_of(self._upstream).redact_header,
        )
        picked = {}
        for name, value in received.items():
            name, value = name.lower(), (_FOLD.sub(" ", value) if "\n" in value else value).strip(" \t")
            rule = self._response_rule(name)
            if rule is Rule.HANDLE or name in for_one_hop:
                continue
            if rule is not Rule.PASS or not _VALUE.fullmatch(value):
                self._log_withheld("response", name)
            elif name != "content-encoding" or not (decoded or value.lower() == "identity"):
                picked[name] = redact(value, status)
        return picked

    def _log_withheld(self, direction: str, name: str) -> None:
        if (direction, name) not in self._logged and len(self._logged) < MAX_NAMES:
            self._logged.add((direction, name))
            last = " No more names will be logged." if len(self._logged) == MAX_NAMES else ""
            events.header_dropped(upstream=self._upstream, direction=direction, name=name[:128], note=last)

    def _find_request_rule(self, name: str) -> Rule:
        usual = name.replace("_", "-")  # Many upstreams cannot tell the two spellings apart.
        if usual in self._configured or usual in COOKIES:
            return Rule.WITHHOLD
        if name in self._relay.request_headers:
            return Rule.PASS
        if self._refused.fullmatch(usual) or usual in _URL_OVERRIDES or not _NAME.fullmatch(name):
            return Rule.REFUSE
        if name in NEVER_RELAYED:
            return Rule.HANDLE
        if _OF_OWN_NETWORK.fullmatch(usual):
            return Rule.WITHHOLD
        is_disguised = usual != name and (usual in NEVER_RELAYED or usual in METHOD_OVERRIDES)
        return Rule.REFUSE if is_disguised or usual.startswith("seawall-") else Rule.PASS

    def _find_response_rule(self, name: str) -> Rule:
        if name in self._relay.response_headers:
            return Rule.PASS
        if name in COOKIES or _OF_OWN_ORIGIN.fullmatch(name) or not _NAME.fullmatch(name):
            return Rule.WITHHOLD
        is_handled = name in _SET_BY_SERVER or (name in NEVER_RELAYED and name != "idempotency-key")
        return Rule.HANDLE if is_handled else Rule.PASS

    def _find_if_unkeyed(self, name: str) -> bool:
        # A header that is listed by name matters to the upstream, unless the operator says otherwise.
        is_listed = name in self._relay.request_headers
        if name in STANDARD or name in METHOD_OVERRIDES or name == "authorization":
            return False
        if self._unkeyed.fullmatch(name):
            return not is_listed or "unkeyed_headers" in self._relay.model_fields_set
        return not is_listed and bool(_PER_ATTEMPT.fullmatch(name))

    def _find_if_per_request(self, name: str) -> bool:
        return name == "x-request-id" or self._find_if_unkeyed(name)

    def _find_if_ignored_by_hits(self, name: str) -> bool:
        """Whether a cached read gets the same answer whatever this header says."""
        if name in self._read_to_admit:
            return False
        rule = self.request_rule(name)
        return rule is Rule.WITHHOLD or (
            rule is Rule.PASS and name not in _OF_CACHING and self.is_unkeyed(name)
        )

    def _why_refused(self, name: str) -> str:
        shown = f"{name.title():.60}"
        if self._refused.fullmatch(name.replace("_", "-")):
            return f"{shown} is among this upstream's `refused_headers`."
        if name.startswith("seawall-"):
            known = ", ".join(sorted(each.title() for each in OF_DELIVERIES))
            return f"{shown} is not a header of the relay. Those are {known}."
        if not _NAME.fullmatch(name):
            return f"{name!r:.60} is not the name of a header."
        return f"{shown} changes what a request does, so `request_headers` must list it by name."


def with_hidden(sent: Mapping[str, str], hidden: Sequence[tuple[str, str]]) -> Mapping[str, str]:
    """Add the headers that Django hides, because they have `_` in their names."""
    if not hidden:
        return sent
    whole = dict(sent)
    for name, value in hidden:
        whole[name] = f"{whole[name]},{value}" if name in whole else value
    return whole


def meant_method(method: str, forwarded: Mapping[str, str]) -> str:
    """The method that a header names in place of the request's own, or else that one."""
    return next((forwarded[name].upper() for name in METHOD_OVERRIDES & forwarded.keys()), method)


def preferred_wait(sent: Mapping[str, str]) -> str | None:
    """The value of `wait` in `Prefer`, or None if there is no such preference."""
    found = _WAIT.search(sent.get("prefer", ""))
    return None if found is None else found[1] or ""


def without_wait(forwarded: dict[str, str]) -> dict[str, str]:
    """`Prefer: wait` is for the relay, and must not make a repeat of a delivery look like another write."""
    if preferred_wait(forwarded) is None:
        return forwarded
    others = {name: value for name, value in forwarded.items() if name != "prefer"}
    return others | {"prefer": rest} if (rest := _WAIT.sub("", forwarded["prefer"]).strip(", ")) else others


def idempotency_key(sent: Mapping[str, str]) -> str:
    """The caller's key, or "" if there is none."""
    if "idempotency-key" not in sent:
        return ""
    if (key := idempotency_keys.parse(sent["idempotency-key"])) is None:
        raise BadKey
    return key


def _listed(connection: str) -> Collection[str]:
    return {name.strip() for name in connection.lower().split(",")} if connection else ()
