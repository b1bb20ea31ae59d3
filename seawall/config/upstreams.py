from pathlib import Path
from typing import Annotated, Any, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, field_validator, model_validator

from seawall.config.relay import RelayConfig
from seawall.config.values import (
    Count,
    Duration,
    HeaderName,
    PositiveCount,
    Ratio,
    Secret,
    Section,
    Size,
    Status,
    Timeout,
)

T = TypeVar("T")

STAGES = ("limit", "total_timeout", "retry", "hedge", "breaker", "attempt_timeout")


def _existing(path: Path) -> Path:
    if not path.expanduser().exists():
        raise ValueError(f"{path} does not exist")
    return path.expanduser().resolve()


def _switch(value: Any) -> Any:
    return {} if value is True else None if value is False else value


# TOML has no null, so `false` turns a stage off. `true` turns a table's stage on with its defaults.
OrOff = Annotated[T | None, BeforeValidator(lambda value: None if value is False else value)]
Switch = Annotated[T | None, BeforeValidator(_switch)]
ExistingPath = Annotated[Path, AfterValidator(_existing)]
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
    pipeline: tuple[str, ...] = STAGES

    @field_validator("pipeline")
    @classmethod
    def _stage_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in STAGES and "." not in name:
                raise ValueError(f"{name!r} is no stage; use {', '.join(STAGES)} or a function's dotted path")
        if len(set(names)) < len(names):
            raise ValueError("a stage is listed twice")
        return names


class UpstreamConfig(Policy):
    url: str
    headers: dict[HeaderName, Secret] = {}
    allow_faults: bool = False
    send_request_id: bool = True  # And the trace context, if OpenTelemetry is on.
    relay: RelayConfig | None = None

    @field_validator("url")
    @classmethod
    def _base_url(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in {"http", "https"} or not parts.hostname or parts.port == 0:
            raise ValueError('write a whole URL, such as "https://api.example.com/v1"')
        if parts.username is not None:
            raise ValueError("credentials do not belong in the URL; put them in `headers`")
        if parts.query or parts.fragment:
            raise ValueError("a base URL has no query or fragment")
        return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"

    @field_validator("headers")
    @classmethod
    def _header_values(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, secret in headers.items():
            value = secret.get_secret_value()
            if not (value.isascii() and value.isprintable() and value == value.strip()):
                raise ValueError(f"the value of {name} must be printable ASCII with no space around it")
        return headers
