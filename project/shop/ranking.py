"""A slow report. Its query stops when the client leaves or the deadline passes."""

from django.db.models import Count, Exists, OuterRef, Sum
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from inbound import concurrency_limit, deadline
from project.shop.models import Contract


@require_safe
@deadline(15)
@concurrency_limit(permits=4, queue=8)
def ranking(request: HttpRequest) -> JsonResponse:
    """The ten best clients, by the contracts that no later one has replaced."""
    later = Contract.objects.filter(
        client=OuterRef("client"), product=OuterRef("product"), pk__gt=OuterRef("pk")
    )
    clients = (
        Contract.objects.filter(~Exists(later))
        .values("client")
        .annotate(contracts=Count("pk"), total_cents=Sum("cents"))
        .order_by("-total_cents")
    )
    return JsonResponse({"clients": list(clients[:10])})
