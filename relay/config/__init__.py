"""The relay's settings, which are a table of each upstream, and `webhooks`."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import field_validator, model_validator

import jobs.config
import outbound.config
from relay.config.schema import RelayConfig
from relay.config.webhooks import WebhooksConfig
from seawall.config import extend
from seawall.config.values import Name, lower_case

PROXY_MAX_CONCURRENCY = 5000


class UpstreamConfig(outbound.config.UpstreamConfig):
    relay: RelayConfig | None = None

    @model_validator(mode="before")
    @classmethod
    def _proxies_take_more_calls(cls, values: Any) -> Any:
        """A proxied call holds a socket and no thread, so the usual limit would be reached too soon."""
        relay = values.get("relay") if isinstance(values, Mapping) else None
        is_proxy = isinstance(relay, Mapping) and lower_case(relay.get("mode")) == "proxy"
        return {"max_concurrency": PROXY_MAX_CONCURRENCY, **values} if is_proxy else values


class Settings(jobs.config.Settings, outbound.config.Settings):
    upstreams: dict[Name, UpstreamConfig] = {}  # type: ignore[assignment]
    webhooks: WebhooksConfig = WebhooksConfig()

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

    @model_validator(mode="after")
    def _webhooks_can_be_delivered(self) -> Self:
        wanted = {f"sources.{name}.forward": source.forward for name, source in self.webhooks.sources.items()}
        for key, destination in (wanted | {"endpoints.notify": self.webhooks.endpoints.notify}).items():
            if destination is None:
                continue
            name, upstream = destination.upstream, self.upstreams.get(destination.upstream)
            if not (upstream and upstream.relay):
                raise ValueError(
                    f"webhooks.{key} names {name}, which takes no deliveries; "
                    f"give it a url and an [upstreams.{name}.relay] table"
                )
            if key in wanted and not upstream.relay.delivery.signing_secrets:
                raise ValueError(
                    f"webhooks.{key} replaces the provider's signature with Seawall's own; "
                    f"give upstreams.{name}.relay.delivery its signing_secrets"
                )
        return self


config = extend(Settings)
