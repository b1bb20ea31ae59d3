from django.apps import AppConfig

from seawall import packages


class DashboardApp(AppConfig):
    name = "dashboard"
    label = "seawall_dashboard"
    verbose_name = "Dashboard"
    default_auto_field = "django.db.models.BigAutoField"

    def import_models(self) -> None:
        if not self.apps or not self.apps.is_installed("knox"):
            reason = '`dashboard` keeps its tokens in knox. Add "knox" to INSTALLED_APPS.'
            raise packages.cannot_start(self.name, reason)
        super().import_models()

    def ready(self) -> None:
        from dashboard import access_changes, authentication, panels
        from seawall import identities

        access_changes.watch()
        panels.register()
        identities.check_tokens_with(authentication.BearerAuthentication, authentication.recognise)
