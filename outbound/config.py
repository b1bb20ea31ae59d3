import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import SplitResult, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    field_validator,
    model_validator,
)

from seawall.config import Config, extend
from seawall.config.values import (
    Count,
    Duration,
    HeaderName,
    Name,
    PositiveCount,
    Ratio,
    Secret,
    Section,
    Size,
    Status,
    Timeout,
    lower_case,
    revealed,
    text_or_secret,
)
from seawall.limits.rates import RateText

T = TypeVar("T")

STAGES = ("limit", "total_timeout", "retry", "hedge", "breaker", "attempt_timeout")
# These run when their setting is there. Unless `pipeline` places one, it goes inside the stages given here.
IMPLIED_STAGES = {
    "oauth2": ("limit", "total_timeout", "retry", "hedge"),
    "fallback": ("limit", "total_timeout", "retry", "hedge", "oauth2"),
    "rate": ("limit", "total_timeout", "retry", "hedge", "oauth2", "fallback", "breaker"),
    "adaptive_limit": ("limit", "total_timeout", "retry", "hedge", "oauth2", "fallback", "breaker", "rate"),
}
MAX_FALLBACKS = 10

_HOST = re.compile(r"[^\s.*][^\s*]*")


def _existing(path: Path) -> Path:
    if not path.expanduser().exists():
        raise ValueError(f"{path} does not exist")
    return path.expanduser().resolve()


def _switch(value: Any) -> Any:
    return {} if value is True else None if value is False else value


def _whole_url(text: str) -> SplitResult:
    try:
        parts = urlsplit(text.strip())
        usable = (
            parts.scheme in {"http", "https"} and _HOST.fullmatch(parts.hostname or "") and parts.port != 0
        )
    except ValueError:  # Its message would quote the URL, which may be a secret.
        usable = False
    if not usable:
        raise ValueError('write a whole URL, such as "https://api.example.com/v1"')
    if not text.strip().isprintable():  # `urlsplit` would join two lines without a word.
        raise ValueError("the URL has a line break or an invisible character in it")
    if parts.username is not None:
        raise ValueError("credentials do not belong in the URL; put them in `headers` or `oauth2`")
    return parts


def _base_url(value: Any) -> str | SecretStr:
    given = text_or_secret(value)
    parts, is_secret = _whole_url(revealed(given)), isinstance(given, SecretStr)
    # A webhook's secret URL is handed out whole, and may have its signature in the query.
    if parts.fragment or (parts.query and not is_secret):
        raise ValueError("a base URL has no query or fragment; put parameters in `query`")
    path = parts.path.rstrip("/")
    slash = "/" if path and parts.path != path else ""
    url = parts._replace(netloc=parts.netloc.lower(), path=path + slash).geturl()
    return SecretStr(url) if is_secret else url


def _network(value: Any) -> IPv4Network | IPv6Network:
    try:
        return ip_network(str(value).strip(), strict=False)
    except ValueError:
        raise ValueError('write an address or a network, such as "10.20.0.0/16" or "fd00::/8"') from None


def _scope(value: Any) -> Any:
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else value


# TOML has no null, so `false` turns a stage off. `true` turns a table's stage on with its defaults.
OrOff = Annotated[T | None, BeforeValidator(lambda value: None if value is False else value)]
Switch = Annotated[T | None, BeforeValidator(_switch)]
ExistingPath = Annotated[Path, AfterValidator(_existing)]
BaseURL = Annotated[str | SecretStr, PlainValidator(_base_url)]
Network = Annotated[IPv4Network | IPv6Network, PlainValidator(_network)]
Method = Annotated[HeaderName, AfterValidator(str.upper)]


class RetryConfig(Section):
    retries: Annotated[Count, Field(le=100)] = 3
    delay: Duration = 2
    max_delay: Duration = 30
    methods: frozenset[Method] = frozenset({"GET", "HEAD", "OPTIONS"})
    statuses: frozenset[Status] = frozenset({408, 429, *range(500, 600)})
    budget: OrOff[Ratio] = 0.2


class BreakerConfig(Section):
    failure_ratio: Annotated[Ratio, Field(gt=0)] = 0.1
    minimum_calls: PositiveCount = 100
    window: Timeout = 30
    open_for: Timeout = 5
    observe_only: bool = False


class HedgeConfig(Section):
    delay: Duration = 1
    hedges: Annotated[PositiveCount, Field(le=5)] = 1


class TLSConfig(Section):
    ca: ExistingPath | None = None
    certificate: ExistingPath | None = None
    key: ExistingPath | None = None
    key_password: Secret | None = None

    @model_validator(mode="after")
    def _key_needs_certificate(self) -> Self:
        if self.certificate is None and (self.key or self.key_password):
            raise ValueError("a client key needs its `certificate`")
        return self


class OAuth2Config(Section):
    token_url: Annotated[str, AfterValidator(lambda url: _whole_url(url).geturl())]
    client_id: Annotated[str | SecretStr, PlainValidator(text_or_secret)]
    client_secret: Secret
    scope: Annotated[str, BeforeValidator(_scope)] = ""
    auth_method: Annotated[Literal["basic", "body"], BeforeValidator(lower_case)] = "basic"
    params: dict[str, Secret] = {}
    tls: TLSConfig | None = None

    @model_validator(mode="after")
    def _one_value_for_each_field(self) -> Self:
        in_body = self.auth_method == "body"
        for name, is_sent in {"scope": self.scope, "client_id": in_body, "client_secret": in_body}.items():
            if is_sent and name in self.params:
                raise ValueError(f"{name} and params.{name} both set that field; keep only {name}")
        return self


class Policy(Section):
    """How calls are protected."""

    max_concurrency: OrOff[PositiveCount] = 1000
    max_queue: Count = 0
    total_timeout: OrOff[Timeout] = 30
    retry: Switch[RetryConfig] = RetryConfig()
    hedge: Switch[HedgeConfig] = None
    breaker: Switch[BreakerConfig] = BreakerConfig()
    attempt_timeout: OrOff[Timeout] = 10
    honours_idempotency_key: bool = False
    max_response_size: OrOff[Size] = 64 * 1024 * 1024
    connection_lifetime: Timeout = 120
    max_idle_before_write: Duration = 0.5  # Safe for a keep-alive of 1 s and a round trip of under 0.5 s.
    tls: TLSConfig = TLSConfig()
    public_only: bool = False
    allow_networks: Annotated[tuple[Network, ...], Field(max_length=1000)] = ()
    pipeline: tuple[str, ...] = STAGES

    @field_validator("pipeline")
    @classmethod
    def _stage_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in (*STAGES, *IMPLIED_STAGES) and "." not in name:
                known = ", ".join((*STAGES, *IMPLIED_STAGES))
                raise ValueError(f"{name!r} is no stage; use {known} or a function's dotted path")
        if len(set(names)) < len(names):
            raise ValueError("a stage is listed twice")
        return names

    @property
    def stages(self) -> tuple[str, ...]:
        """`pipeline`, with the stages that other settings imply and without those that have no setting."""
        names = [name for name in self.pipeline if name not in IMPLIED_STAGES or self._uses(name)]
        for name, outer in IMPLIED_STAGES.items():
            if self._uses(name) and name not in names:
                names.insert(max((names.index(it) + 1 for it in outer if it in names), default=0), name)
        return tuple(names)

    def _uses(self, stage: str) -> bool:
        return False


class UpstreamConfig(Policy):
    url: BaseURL
    fallback_urls: Annotated[tuple[BaseURL, ...], Field(max_length=MAX_FALLBACKS)] = ()
    headers: dict[HeaderName, Secret] = {}
    query: dict[Annotated[str, Field(min_length=1)], Secret] = {}
    oauth2: OAuth2Config | None = None
    rate: OrOff[RateText] = None
    share_retry_after: bool = False
    allow_faults: bool = False
    send_request_id: bool = True  # And the trace context, if OpenTelemetry is on.
    relay: Annotated[object, BeforeValidator(lambda _: None)] = None  # The relay app gives this its schema.

    def _uses(self, stage: str) -> bool:
        rate = self.rate or self.share_retry_after
        uses = {"oauth2": self.oauth2, "fallback": self.fallback_urls, "rate": rate}
        return bool(uses.get(stage, "limit" in self.pipeline))

    @model_validator(mode="after")
    def _one_authorization(self) -> Self:
        if self.oauth2 and "authorization" in map(str.lower, self.headers):
            raise ValueError("oauth2 and headers.Authorization both set that header; keep one of them")
        return self

    @field_validator("headers")
    @classmethod
    def _header_values(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, secret in headers.items():
            value = secret.get_secret_value()
            if not (value.isascii() and value.isprintable() and value == value.strip()):
                raise ValueError(f"the value of {name} must be printable ASCII with no space around it")
        return headers


class Settings(Config):
    outbound: Policy = Policy()  # For calls to absolute URLs.
    upstreams: dict[Name, UpstreamConfig] = {}


config = extend(Settings)
