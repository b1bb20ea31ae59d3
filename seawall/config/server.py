from typing import Annotated

from pydantic import Field, StrictInt

from seawall.config.values import Count, Duration, PositiveCount, Section, Size, Timeout


class IdempotencyConfig(Section):
    keep: Timeout = 24 * 3600
    max_response_size: Size = 1024 * 1024


class ServerConfig(Section):
    threads: Annotated[StrictInt, Field(ge=1, le=1024)] = 28
    queue: Count = 256
    max_waiting: PositiveCount = 10_000
    max_connections: PositiveCount = 20_000
    max_header_size: Annotated[Size, Field(ge=1024)] = 64 * 1024
    deadline: Timeout = 35
    max_body: Size = 100 * 1024 * 1024
    client_timeout: Timeout = 30  # How long a client may stall its headers, an upload or a download.
    drain_delay: Duration = 0
    shutdown_timeout: Timeout = 20
    idempotency: IdempotencyConfig = IdempotencyConfig()
