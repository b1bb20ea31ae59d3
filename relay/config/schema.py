import base64
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    StrictBool,
    field_validator,
    model_validator,
)

from relay.config.header_patterns import HeaderPattern, RelayedHeader, TokenSource
from relay.config.path_patterns import PLACEHOLDER, pattern
from seawall.config.values import (
    Count,
    Duration,
    Name,
    PositiveCount,
    Secret,
    Section,
    Size,
    Status,
    Timeout,
    lower_case,
)
from seawall.limits.rates import RateText

GROUP_PREFIX = "group:"
READS = ("GET", "HEAD")
WRITES = ("POST", "PUT", "PATCH", "DELETE")
SAFE_METHODS = frozenset({*READS, "OPTIONS", "QUERY", "PROPFIND", "REPORT", "SEARCH"})
# The methods that `callers` may name. Any other word is probably a typo.
METHODS = (
    *(*READS, *WRITES, "OPTIONS", "QUERY", "PURGE", "LINK", "UNLINK", "MERGE"),
    *("PROPFIND", "PROPPATCH", "REPORT", "SEARCH", "MKCOL", "MKCALENDAR", "COPY", "MOVE", "LOCK", "UNLOCK"),
)
ENDINGS = ("delivered", "failed", "unknown", "cancelled")

_PLAIN_TARGET = re.compile(r"(/\.?[\w~:@!$&+,=-][\w.~:@!$&+,=-]*)*/?(\?[\w.~:@!$&+,=/%-]+)?", re.ASCII)

TOKEN_SOURCES = ("bearer", "token", "basic", "header:x-api-key")
UNKEYED_HEADERS = (
    *("user-agent", "request-id", "x-request-id", "x-correlation-id", "traceparent", "tracestate", "baggage"),
    *("b3", "x-b3-*", "sentry-trace", "x-amzn-trace-id", "x-cloud-trace-context", "x-datadog-*"),
)
# A mode only chooses defaults. The fields' own defaults are those of "durable".
MODES: dict[str, dict[str, Any]] = {
    "durable": {"writes": "deliver"},
    "proxy": {
        "writes": "direct",
        "stream": True,
        "read_ttl": 0,
        "token_from": TOKEN_SOURCES,
    },
}


def _uncached_if_streamed(values: Any) -> Any:
    """Make `read_ttl` default to 0 where `stream = true`, because a cached read is never streamed."""
    return (
        {"read_ttl": 0, **values} if isinstance(values, Mapping) and values.get("stream") is True else values
    )


def _caller(text: str) -> str:
    kind, colon, group = text.partition(":")
    is_group = bool(colon) and kind.strip().lower() == "group"
    name = (group if is_group else text).strip()
    if not name or name == "*" or "," in name:
        raise ValueError('write one user name or group for each item, such as ["storefront", "group:mobile"]')
    return GROUP_PREFIX + name if is_group else name


def _as_table(entry: Any) -> Any:
    return {"name": _caller(entry)} if isinstance(entry, str) else entry


def _method(name: str) -> str:
    if name.strip().upper() not in METHODS:
        raise ValueError(f"the relay's methods are {', '.join(METHODS)}")
    return name.strip().upper()


def _pattern(text: str) -> str:
    pattern(text.strip())
    return text.strip()


def _tag(text: str) -> str:
    bare = PLACEHOLDER.sub("x", text.strip())
    if not (0 < len(bare) <= 200 and bare.isprintable()) or bare.startswith("/") or re.search("[{}]", bare):
        raise ValueError('write a tag of up to 200 characters, such as "products" or "product:{sku}"')
    return text.strip()


def _pattern_or_tag(text: str) -> str:
    return _pattern(text) if text.strip().startswith("/") else _tag(text)


def _order_key(text: Any) -> str | bool:
    if text is False:
        return False
    bare = PLACEHOLDER.sub("x", text.strip()) if isinstance(text, str) else ""
    if not (0 < len(bare) <= 200 and bare.isprintable()) or re.search("[{}]", bare):
        raise ValueError('write a key of up to 200 characters, such as "customer:{id}", or false for none')
    return str(text.strip())


def _plain_target(text: str) -> str:
    target = text.strip() if text.strip()[:1] in "/?" else f"/{text.strip()}"
    if len(target) > 2000 or not _PLAIN_TARGET.fullmatch(target):
        raise ValueError('write a plain path that follows the upstream\'s url, such as "/hooks/seawall"')
    return target


def _ending(state: str) -> str:
    if state.strip().lower() not in ENDINGS:
        raise ValueError(f"a delivery ends as one of {', '.join(ENDINGS)}")
    return state.strip().lower()


def signing_key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value().strip().removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if not 24 <= len(key) <= 64:
        raise ValueError(
            "a signing secret is whsec_ and then 24 to 64 bytes in base64; "
            "make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return key


def _signing_secret(secret: SecretStr) -> SecretStr:
    signing_key(secret)
    return secret


_off = BeforeValidator(lambda value: None if value is False else value)  # TOML has no null.

Writes = Annotated[Literal["deliver", "direct", "read"], BeforeValidator(lower_case)]
Pattern = Annotated[str, AfterValidator(_pattern)]
CallerName = Annotated[str, AfterValidator(_caller)]
PlainTarget = Annotated[str, AfterValidator(_plain_target)]


class Caller(Section):
    """A user or a group, and what it may ask for."""

    name: CallerName
    methods: frozenset[Annotated[str, AfterValidator(_method)]] | None = None  # None allows any.
    paths: tuple[Pattern, ...] = ("/**",)
    rate: RateText | None = None


class PathRule(Section):
    """What is set here replaces the upstream's own setting, for the paths that match."""

    read_ttl: Duration | None = None
    not_found_ttl: Duration | None = None
    stale_if_error: Duration | None = None
    tags: Annotated[tuple[Annotated[str, AfterValidator(_tag)], ...], Field(max_length=20)] = ()
    invalidates: Annotated[
        tuple[Annotated[str, AfterValidator(_pattern_or_tag)], ...], Field(max_length=20)
    ] = ()
    order_key: Annotated[str | Literal[False], PlainValidator(_order_key)] | None = None
    writes: Writes | None = None
    stream: StrictBool | None = None

    _streams_are_uncached = model_validator(mode="before")(_uncached_if_streamed)


class NotifyConfig(Section):
    """Where to announce how deliveries end."""

    upstream: Name
    path: PlainTarget = ""
    on: Annotated[frozenset[Annotated[str, AfterValidator(_ending)]], Field(min_length=1)] = frozenset(
        {"failed", "unknown"}
    )


class DeliveryConfig(Section):
    retries: Annotated[Count, Field(le=1000)] = 10
    delay: Duration = 5
    give_up_after: Timeout = 3 * 86400
    retry_statuses: frozenset[Status] = frozenset({408, 429})
    concurrency: Annotated[PositiveCount | None, _off] = 4
    rate: Annotated[RateText | None, _off] = None
    queue: Name = "default"
    signing_secrets: Annotated[
        tuple[Annotated[Secret, AfterValidator(_signing_secret)], ...], Field(max_length=5)
    ] = ()
    max_body_size: Annotated[Size, Field(le=64 * 1024**2)] = 1024**2
    max_backlog: PositiveCount = 100_000
    keep: Timeout = 7 * 86400
    keep_bodies: Duration = 86400
    at_least_once: bool = False
    notify: NotifyConfig | None = None

    @field_validator("retry_statuses")
    @classmethod
    def _only_errors(cls, statuses: frozenset[int]) -> frozenset[int]:
        if any(status < 400 for status in statuses):
            raise ValueError('list only statuses from 400 to 599 that mean "not processed"')
        return statuses


class RelayConfig(Section):
    mode: Annotated[Literal["durable", "proxy"], BeforeValidator(lower_case)] = "durable"
    writes: Writes = "deliver"
    stream: StrictBool = False
    idle_timeout: Timeout = 60
    token_from: Annotated[tuple[TokenSource, ...], Field(min_length=1, max_length=20)] = ("bearer",)
    rewrite_urls: bool = True
    callers: tuple[Annotated[Caller, BeforeValidator(_as_table)], ...] = ()
    rate: Annotated[RateText | None, _off] = "1000000/m"
    # None leaves each of these three to the upstream's response.
    read_ttl: Duration | None = None
    not_found_ttl: Duration | None = None
    stale_if_error: Duration | None = None
    soft_timeout: Annotated[Timeout | None, _off] = 2
    paths: Annotated[dict[Pattern, PathRule], Field(max_length=200)] = {}
    # Whether to answer requests before they reach Django. None means yes, unless that would skip the site's
    # own middleware or authentication.
    answer_in_front: bool | None = None
    max_response_size: Annotated[Size, Field(ge=1, le=64 * 1024**2)] = 3 * 1024**2
    max_buffered: Size = 24 * 1024**2
    request_headers: tuple[RelayedHeader, ...] = ()
    response_headers: tuple[RelayedHeader, ...] = ()
    refused_headers: tuple[HeaderPattern, ...] = ()
    unkeyed_headers: tuple[HeaderPattern, ...] = UNKEYED_HEADERS
    delivery: DeliveryConfig = DeliveryConfig()

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_mode(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        return MODES.get(str(lower_case(values.get("mode"))), {}) | dict(_uncached_if_streamed(values))

    @model_validator(mode="after")
    def _ordered_writes_are_delivered(self) -> Self:
        for path, rule in self.paths.items():
            if rule.order_key and (rule.writes or self.writes) != "deliver":
                raise ValueError(f'the order_key of {path} needs writes = "deliver" beside it')
        return self

    @field_validator("paths")
    @classmethod
    def _placeholders_are_known(cls, paths: dict[str, PathRule]) -> dict[str, PathRule]:
        for path, rule in paths.items():
            for template in (*rule.tags, *rule.invalidates, rule.order_key or ""):
                if unknown := set(PLACEHOLDER.findall(template)) - set(pattern(path).names):
                    raise ValueError(f"{template} has {{{min(unknown)}}}, which {path} does not have")
        return paths
