"""Shows what the jobs and the service have done."""

from django.db.models import Sum
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from project.shop.models import Invoice, Payment, Report


@require_safe
def books(request: HttpRequest) -> JsonResponse:
    invoices = Invoice.objects.annotate(paid_cents=Sum("payments__cents", default=0)).order_by("pk")
    return JsonResponse(
        {
            "invoices": list(invoices.values()),
            "payments": list(Payment.objects.order_by("-pk").values()[:10]),
            "reports": list(Report.objects.order_by("-pk").values()[:5]),
        }
    )
