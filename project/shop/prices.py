"""Shows the data cache. `apps.py` invalidates the tag whenever a price changes."""

from typing import Any

from django.utils import timezone
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from cache_app import cached
from project.shop.models import Price


@cached(ttl="5m", tags=["prices"], stale_if_error="1h")
def price_list() -> dict[str, Any]:
    return {"loaded_at": timezone.now(), "prices": list(Price.objects.order_by("sku").values())}


class NewPrice(serializers.Serializer[None]):
    sku = serializers.PrimaryKeyRelatedField(queryset=Price.objects.all())
    cents = serializers.IntegerField(min_value=1, max_value=1_000_000)


@api_view(["GET", "POST"])
def prices(request: Request) -> Response:
    if request.method == "POST":
        change = NewPrice(data=request.data)
        change.is_valid(raise_exception=True)
        price = change.validated_data["sku"]
        price.cents = change.validated_data["cents"]
        price.save()
    return Response(price_list())
