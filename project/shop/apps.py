from django.apps import AppConfig

from cache_app import invalidate_on_change


class ShopApp(AppConfig):
    name = "project.shop"
    label = "seawall_shop"
    verbose_name = "Sample shop"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        invalidate_on_change(self.get_model("Price"), "prices")
