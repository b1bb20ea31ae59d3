"""Stands in for the card partner, who confirms a charge some time after it is made."""

from django.shortcuts import get_object_or_404
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from jobs import steps
from project.shop.models import Payment


@api_view(["POST"])
def confirm(request: Request, payment_id: int) -> Response:
    payment = get_object_or_404(
        Payment, pk=payment_id
    )  # An event is kept, and would confirm a later payment.
    return Response({"is_first": steps.emit(f"paid:{payment.pk}")})
