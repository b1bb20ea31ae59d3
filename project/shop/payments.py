"""Shows idempotency keys. A payment, the job for its checkout and the stored response commit together."""

from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from inbound import idempotent
from project.shop.checkout import checkout
from project.shop.models import Invoice, Payment


class NewPayment(serializers.ModelSerializer[Payment]):
    invoice = serializers.PrimaryKeyRelatedField(queryset=Invoice.objects.all())
    cents = serializers.IntegerField(min_value=1, max_value=1_000_000)

    class Meta:
        model = Payment
        fields = ["id", "invoice", "cents", "city", "paid_at"]


@idempotent(required=True)
@api_view(["POST"])
def pay(request: Request) -> Response:
    new = NewPayment(data=request.data)
    new.is_valid(raise_exception=True)
    payment = new.save()
    payment.job_id = checkout.enqueue(payment.pk).id
    payment.save(update_fields=["job_id"])
    return Response(new.data, status=201)
