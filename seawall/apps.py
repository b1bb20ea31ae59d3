from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules

from seawall.config import config
from seawall.lifecycle import health
from seawall.sql import routing, wrapper
from seawall.telemetry import counters, events


class SeawallApp(AppConfig):
    name = "seawall"
    verbose_name = "Seawall"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from seawall import checks  # noqa: F401

        wrapper.install()
        routing.install()
        events.listen(counters.count_event)
        config()  # A wrong setting stops start-up here, not the first request that needs it.
        health.declare()
        autodiscover_modules("services")
