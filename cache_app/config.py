from typing import Annotated

from pydantic import Field, StringConstraints

from seawall.config import Config, extend
from seawall.config.values import (
    Duration,
    HeaderName,
    Name,
    PositiveCount,
    Ratio,
    Section,
    Size,
    Status,
    Timeout,
)
from seawall.http import callers


class OutputPolicy(Section):
    ttl: Timeout = 60
    stale_if_error: Duration = 0
    stale_while_revalidate: Duration = 0
    vary_by_query: tuple[str, ...] | None = None  # None for the whole query.
    vary_by_header: tuple[HeaderName, ...] = ()
    tags: tuple[Annotated[str, StringConstraints(min_length=1, max_length=200)], ...] = ()
    statuses: frozenset[Status] = frozenset({200})
    per_user: bool = False
    public: bool = False
    cache_control: Annotated[str, StringConstraints(pattern=r"^[ -~]{1,200}$")] | None = None
    max_size: Size = 1024 * 1024

    @property
    def stale_for(self) -> float:
        """How long a page is kept after it has expired."""
        return max(self.stale_if_error, self.stale_while_revalidate)


class OutputConfig(callers.NamesConfig):
    base: OutputPolicy | None = None
    policies: dict[Name, OutputPolicy] = {}


class CacheConfig(Section):
    ttl: Duration = 300
    none_ttl: Duration = 10
    jitter: Annotated[Ratio, Field(lt=1)] = 0.1
    retry_failed_after: Duration = 5
    memory_size: Size = 64 * 1024 * 1024
    memory_ttl: Duration = 30
    max_value_size: Size = 4 * 1024 * 1024
    lock_lease: Timeout = 5
    max_wait: Timeout = 120
    background_loads: PositiveCount = 16
    output: OutputConfig = OutputConfig()


class Settings(Config):
    cache: CacheConfig = CacheConfig()


config = extend(Settings)
callers.configured_names = lambda: config().cache.output
