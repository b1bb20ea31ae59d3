from django.db import models


class Price(models.Model):
    sku = models.SlugField(primary_key=True)
    cents = models.PositiveIntegerField()

    def __str__(self) -> str:
        return self.sku


class Stock(models.Model):
    sku = models.SlugField(primary_key=True)
    units = models.PositiveIntegerField()

    def __str__(self) -> str:
        return self.sku


class Contract(models.Model):
    client = models.CharField(max_length=40, db_index=True)
    product = models.CharField(max_length=40)
    cents = models.PositiveIntegerField()

    def __str__(self) -> str:
        return f"{self.product} for {self.client}"


class Invoice(models.Model):
    client = models.CharField(max_length=40)
    cents = models.PositiveIntegerField()
    reminders = models.PositiveIntegerField(default=0)

    def __str__(self) -> str:
        return f"Invoice {self.pk}"


class Payment(models.Model):
    class Status(models.TextChoices):
        NEW = "new"
        CHARGED = "charged"
        REFUNDED = "refunded"

    invoice = models.ForeignKey(Invoice, models.PROTECT, related_name="payments")
    cents = models.PositiveIntegerField()
    paid_at = models.DateTimeField(auto_now_add=True)
    receipt_sent = models.BooleanField(default=False)
    city = models.CharField(max_length=40, default="Lyon")
    status = models.CharField(max_length=10, choices=Status, default=Status.NEW)
    job_id = models.UUIDField(null=True)  # Of its checkout. It is no foreign key, because jobs are pruned.

    def __str__(self) -> str:
        return f"Payment {self.pk}"


# What an invoice has been paid, as an annotation.
PAID_CENTS = models.Sum(
    "payments__cents", filter=models.Q(payments__status=Payment.Status.CHARGED), default=0
)


class Report(models.Model):
    made_at = models.DateTimeField(auto_now_add=True)
    payments = models.PositiveIntegerField()
    cents = models.PositiveBigIntegerField()

    def __str__(self) -> str:
        return f"Report {self.pk}"
