from django.urls import include, path

from project.drill.usual import views

urlpatterns = [
    path("", include("project.drill.common.urls")),
    path("price", views.price),
    path("account", views.CachedAccount.as_view()),
    path("stock/<int:calls>", views.stock),
    path("pay", views.pay),
    path("weather", views.weather),
    path("feed", views.feed),
    path("report/<int:rows>", views.report),
    path("write/<upstream>/<name>", views.write),
    path("enqueue", views.enqueue),
    path("checkout/<name>", views.checkout),
]
