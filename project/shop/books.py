"""Shows what the jobs and the service have done."""

from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from project.shop.models import PAID_CENTS, Invoice, Payment, Report


@require_safe
def books(request: HttpRequest) -> JsonResponse:
    invoices = Invoice.objects.annotate(paid_cents=PAID_CENTS).order_by("pk")
    payments = Payment.objects.values("id", "invoice_id", "cents", "paid_at", "status", "receipt_sent")
    return JsonResponse(
        {
            "invoices": list(invoices.values()),
            "payments": list(payments.order_by("-pk")[:10]),
            "reports": list(Report.objects.order_by("-pk").values()[:5]),
        }
    )
