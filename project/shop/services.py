"""A warm-up and a service."""

from django.db.models import F

from project.shop.models import PAID_CENTS, Invoice
from project.shop.prices import price_list
from seawall import service, warm_up


@warm_up
def load_prices() -> None:
    price_list()


@service(name="shop.reminders", every=60, singleton=True)
def remind() -> None:
    """Add a reminder to each invoice that is not paid in full."""
    invoices = Invoice.objects.annotate(paid=PAID_CENTS)
    unpaid = invoices.filter(paid__lt=F("cents")).values("pk")
    Invoice.objects.filter(pk__in=unpaid).update(reminders=F("reminders") + 1)
