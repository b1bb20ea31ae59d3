from django.apps import AppConfig

from cache_app.output import public
from seawall.http import front


class CacheApp(AppConfig):
    name = "cache_app"
    label = "seawall_cache"
    verbose_name = "Cache"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from cache_app import checks  # noqa: F401

        front.register(public.respond)
