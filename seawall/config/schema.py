"""The tables of the configuration that every app shares."""

from importlib.util import find_spec
from typing import Annotated

from pydantic import Field, StrictBool, StrictInt, field_validator

from seawall.config.values import Count, Duration, Name, PositiveCount, Section, Size, Timeout


class IdempotencyConfig(Section):
    keep: Timeout = 24 * 3600
    max_response_size: Size = 1024 * 1024


class ServerConfig(Section):
    threads: Annotated[StrictInt, Field(ge=1, le=1024)] = 28
    queue: Count = 256
    adaptive_limits: StrictBool = True
    max_waiting: PositiveCount = 10_000
    max_connections: PositiveCount = 20_000
    max_header_size: Annotated[Size, Field(ge=1024)] = 64 * 1024
    deadline: Timeout = 35
    max_body: Size = 100 * 1024 * 1024
    client_timeout: Timeout = 30  # How long a client may stall its headers, an upload or a download.
    drain_delay: Duration = 0
    shutdown_timeout: Timeout = 20
    idempotency: IdempotencyConfig = IdempotencyConfig()


class ServicesConfig(Section):
    in_web: StrictBool = True  # False leaves them to `seawall services`.
    lease: Timeout = 15  # How long a singleton stays with a process that has gone silent.


class RedisConfig(Section):
    alias: str = "default"  # The django-redis entry of CACHES that says where Redis is.
    timeout: Timeout = 0.25
    news_within: Timeout = 0.1  # How far a process may lag behind what the others have published.


class HealthConfig(Section):
    timeout: Timeout = 2  # For checks without their own.
    oldest_job: Timeout = 300  # How long a due job may wait for a worker.
    critical: frozenset[Name] = frozenset()  # Checks that mean Unhealthy here, though declared as Degraded.


class TelemetryConfig(Section):
    opentelemetry: bool = False

    @field_validator("opentelemetry")
    @classmethod
    def _installed(cls, wanted: bool) -> bool:
        if wanted and not (find_spec("opentelemetry") and find_spec("opentelemetry.trace")):
            raise ValueError("OpenTelemetry is not installed; run `pip install opentelemetry-sdk`")
        return wanted


class Config(Section):
    apps: tuple[str, ...] = ()
    server: ServerConfig = ServerConfig()
    services: ServicesConfig = ServicesConfig()
    redis: RedisConfig = RedisConfig()
    health: HealthConfig = HealthConfig()
    telemetry: TelemetryConfig = TelemetryConfig()
