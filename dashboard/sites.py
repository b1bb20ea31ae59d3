from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from django.contrib.admin import AdminSite


def register(site: "AdminSite") -> None:
    """Put Seawall's pages on an admin site of your own, and have the overview link to them."""
    from django.apps import apps  # This module is imported before the apps have loaded.
    from django.contrib import admin

    from seawall import packages, panels

    admin.autodiscover()
    for model in apps.get_models():
        ours = packages.is_our_label(model._meta.app_label)
        if ours and admin.site.is_registered(model) and not site.is_registered(model):
            site.register(model, type(admin.site.get_model_admin(model)))
    panels.admin_site = site.name
