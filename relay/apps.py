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
        from relay import fast_path
        from relay.checks import attempts_can_finish
        from relay.deliveries.sidecar import SenderSidecar
        from relay.panel import panel, upstream_section
        from relay.reads.rules import cached_under

        checks.register(attempts_can_finish)
        sidecars.register(SenderSidecar())
        front.register(fast_path.respond)
        deferred.register(fast_path.claim)
        panels.register("deliveries", panel, place=40)
        panels.upstream_sections.append(upstream_section)
        cache_operations.url_resolvers.append(cached_under)
