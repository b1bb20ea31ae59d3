from django.apps import AppConfig
from django.core.exceptions import ImproperlyConfigured


class DashboardApp(AppConfig):
    name = "dashboard"
    label = "seawall_dashboard"
    verbose_name = "Dashboard"
    default_auto_field = "django.db.models.BigAutoField"

    def import_models(self) -> None:
        if not self.apps or not self.apps.is_installed("knox"):
            raise ImproperlyConfigured('`dashboard` keeps its tokens in knox. Add "knox" to INSTALLED_APPS.')
        super().import_models()

    def ready(self) -> None:
        from dashboard import access_changes, authentication, panels
        from seawall import identities

        access_changes.watch()
        panels.register()
        identities.check_tokens_with(authentication.BearerAuthentication, authentication.recognise)
