"""Shows a received webhook. The card partner confirms a charge at /webhooks/cards: see seawall.toml."""

from django.shortcuts import get_object_or_404
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import job, steps
from outbound import session
from project.shop.models import Payment
from relay import webhooks


@job(name="shop.on_confirmation", atomic=True)
def on_confirmation(webhook_id: str) -> None:
    steps.emit(f"paid:{webhooks.received(webhook_id).json['data']['payment']}")


@api_view(["POST"])
def confirm(request: Request, payment_id: int) -> Response:
    """The page's button, which tells the sample partner to send its webhook. A real one needs no telling."""
    # An event is kept, so one for a payment that does not exist would confirm a later payment.
    payment = get_object_or_404(Payment, pk=payment_id)
    session("cards").post("/confirmations", json={"payment": payment.pk}).raise_for_status()
    return Response(status=204)
