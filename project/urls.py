from django.contrib import admin
from django.urls import include, path
from django.views.generic import RedirectView

from cache_app import with_base_policy
from dashboard.login import throttled_login
from project import error_pages
from project.site_apps import has_module
from seawall.config import config

admin.site.site_header = admin.site.site_title = "Seawall"
admin.site.site_url = None
admin.site.enable_nav_sidebar = False  # On a laptop, the lists of jobs and deliveries need its width.

urlpatterns = [
    path("relay/", include("relay.urls")),
    path("webhooks/", include("relay.webhooks.urls")),
    path("health/", include("health.urls")),
    path("api/v1/", include("relay.api.urls")),
    path("api/v1/", include("cache_app.api.urls")),
    path("api/v1/", include("outbound.api.urls")),
    path("api/v1/", include("jobs.api.urls")),
    path("api/v1/", include("health.api.urls")),
    path("api/", include("dashboard.api.urls")),
    path("", include("dashboard.urls")),
    path("admin/login/", throttled_login),
    path("admin/", admin.site.urls),
    path("", RedirectView.as_view(pattern_name="admin:index")),
    *with_base_policy(
        path(f"{app.rpartition('.')[2]}/", include(f"{app}.urls"))
        for app in dict.fromkeys(config().apps)
        if has_module(f"{app}.urls")
    ),
]

handler400 = error_pages.bad_request
handler403 = error_pages.forbidden
handler404 = error_pages.not_found
handler500 = error_pages.server_error
