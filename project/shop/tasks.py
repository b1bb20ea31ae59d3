"""A schedule. A worker imports this module, and so finds the checkout's jobs too."""

from datetime import timedelta

from django.db.models import Count, Sum
from django.utils import timezone

from jobs import job
from project.shop import checkout, confirmations  # noqa: F401
from project.shop.models import Payment, Report


@job(name="shop.report", cron="0 2 * * *", timezone="Europe/Paris", atomic=True)
def report() -> None:
    yesterday = timezone.now() - timedelta(days=1)
    recent = Payment.objects.filter(status=Payment.Status.CHARGED, paid_at__gte=yesterday)
    Report.objects.create(**recent.aggregate(payments=Count("pk"), cents=Sum("cents", default=0)))
