from django.urls import include, path

from project.drill.common import views as common
from project.drill.protected import views

urlpatterns = [
    path("", include("project.drill.common.urls")),
    path("price", views.price),
    path("account", views.CachedAccount.as_view()),
    path("stock/<int:calls>", views.stock),
    path("pay", views.pay),
    path("weather", views.weather),
    path("feed", views.feed),
    path("report/<int:rows>", common.report),
    path("write/<upstream>/<name>", views.write),
    path("enqueue", views.enqueue),
    path("checkout/<name>", views.checkout),
]
