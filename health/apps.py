from django.apps import AppConfig
from django.core import checks
from django.utils.module_loading import autodiscover_modules

from seawall.http import front


class HealthApp(AppConfig):
    name = "health"
    label = "seawall_health"
    verbose_name = "Health"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from health import dependencies, probes
        from health.checks import critical_names_exist

        dependencies.declare()
        autodiscover_modules("health_checks")
        front.register(probes.respond)
        checks.register(critical_names_exist)
