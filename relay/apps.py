from django.apps import AppConfig
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from seawall import packages, panels
from seawall.http import deferred, front


class RelayApp(AppConfig):
    name = "relay"
    label = "seawall_relay"
    verbose_name = "Relay"
    default_auto_field = "django.db.models.BigAutoField"

    def import_models(self) -> None:
        # Importing the relay's modules would fail before any system check could run.
        for name in ("cache_app", "jobs", "outbound"):
            if theirs := packages.hidden_by(name):
                raise ImproperlyConfigured(
                    f"`relay` needs Seawall's package `{name}`, which {theirs} hides. "
                    "Rename yours, or move it into a package."
                )
        for name in ("jobs", "outbound"):
            if not packages.is_installed(name):
                reason = f'`relay` uses the models of `{name}`. Add "{name}" to INSTALLED_APPS.'
                raise packages.cannot_start(self.name, reason)
        super().import_models()

    def ready(self) -> None:
        from cache_app import operations as cache_operations
        from jobs import sidecars
        from relay import health_checks
        from relay.checks import attempts_can_finish, reads_end_before_the_deadline
        from relay.deliveries.panel import panel, upstream_section
        from relay.deliveries.sidecar import SenderSidecar
        from relay.front import claim, respond
        from relay.reads.pasted_urls import cached_under
        from relay.webhooks import overview as webhook_overview
        from relay.webhooks.checks import webhooks_can_be_handled
        from relay.webhooks.receiving import views as webhook_views

        checks.register(attempts_can_finish)
        checks.register(reads_end_before_the_deadline)
        checks.register(webhooks_can_be_handled)
        health_checks.declare()
        sidecars.register(SenderSidecar())
        front.register(respond)
        deferred.register(claim)
        deferred.register(webhook_views.claim)
        panels.register("deliveries", panel, place=40)
        panels.register("webhooks", webhook_overview.panel, place=45)
        panels.upstream_sections.append(upstream_section)
        cache_operations.url_resolvers.append(cached_under)
