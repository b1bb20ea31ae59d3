from django.urls import URLPattern, path
from django.views.generic import TemplateView

from project.shop.books import books
from project.shop.confirmations import confirm
from project.shop.forecast import forecast
from project.shop.payments import pay
from project.shop.prices import prices
from project.shop.progress import checkouts
from project.shop.ranking import ranking


def page(route: str, name: str) -> URLPattern:
    return path(route, TemplateView.as_view(template_name=f"shop/{name}.html"), name=name)


app_name = "shop"
urlpatterns = [
    path("api/prices/", prices, name="prices-api"),
    path("api/forecast/", forecast, name="forecast-api"),
    path("api/ranking/", ranking, name="ranking-api"),
    path("api/payments/", pay, name="payments-api"),
    path("api/payments/<int:payment_id>/confirm/", confirm, name="confirm-api"),
    path("api/checkouts/", checkouts, name="checkouts-api"),
    path("api/books/", books, name="books-api"),
    page("", "home"),
    page("prices/", "prices"),
    page("forecast/", "forecast"),
    page("ranking/", "ranking"),
    page("payments/", "payments"),
    page("books/", "books"),
]
