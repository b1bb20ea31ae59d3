from django.utils import timezone

from jobs import job
from relay.deliveries import retention
from relay.deliveries.from_python import send
from relay.webhooks import retention as webhook_retention

__all__ = ["prune_finished_deliveries", "send"]


@job(name="relay.prune", cron="*/10 * * * *", retries=0)
def prune_finished_deliveries() -> None:
    retention.prune(timezone.now())
    webhook_retention.prune(timezone.now())
