"""The top level of the configuration."""

from pydantic import field_validator

from seawall.config.cache import CacheConfig
from seawall.config.health import HealthConfig
from seawall.config.jobs import JobsConfig
from seawall.config.redis import RedisConfig
from seawall.config.server import ServerConfig
from seawall.config.services import ServicesConfig
from seawall.config.telemetry import TelemetryConfig
from seawall.config.upstreams import Policy, UpstreamConfig
from seawall.config.values import Name, Section


class Config(Section):
    apps: tuple[str, ...] = ()
    server: ServerConfig = ServerConfig()
    services: ServicesConfig = ServicesConfig()
    redis: RedisConfig = RedisConfig()
    cache: CacheConfig = CacheConfig()
    jobs: JobsConfig = JobsConfig()
    health: HealthConfig = HealthConfig()
    telemetry: TelemetryConfig = TelemetryConfig()
    outbound: Policy = Policy()  # For calls to absolute URLs.
    upstreams: dict[Name, UpstreamConfig] = {}

    @field_validator("upstreams")
    @classmethod
    def _notifications_can_be_sent(cls, upstreams: dict[str, UpstreamConfig]) -> dict[str, UpstreamConfig]:
        relays = {name: upstream.relay for name, upstream in upstreams.items() if upstream.relay}
        for name, relay in relays.items():
            if (notify := relay.delivery.notify) and notify.upstream not in relays:
                raise ValueError(
                    f"{name}.relay.delivery.notify names {notify.upstream}, which takes no deliveries; "
                    f"give it a url and an [upstreams.{notify.upstream}.relay] table, which may be empty"
                )
        return upstreams
