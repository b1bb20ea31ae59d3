from django.apps import AppConfig
from django.core import checks

from jobs import sidecars
from seawall import panels
from seawall.http import deferred, front


class RelayApp(AppConfig):
    name = "relay"
    label = "seawall_relay"
    verbose_name = "Relay"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from cache_app import operations as cache_operations
        from relay import health_checks
        from relay.checks import attempts_can_finish
        from relay.deliveries.panel import panel, upstream_section
        from relay.deliveries.sidecar import SenderSidecar
        from relay.front import claim, respond
        from relay.reads.pasted_urls import cached_under

        checks.register(attempts_can_finish)
        health_checks.declare()
        sidecars.register(SenderSidecar())
        front.register(respond)
        deferred.register(claim)
        panels.register("deliveries", panel, place=40)
        panels.upstream_sections.append(upstream_section)
        cache_operations.url_resolvers.append(cached_under)
