"""Shows steps. One job takes a payment from the shelf to the receipt, and undoes it if it cannot finish."""

from dataclasses import dataclass

from django.db.models import F

from jobs import Fail, current_job, job, steps
from outbound import session
from project.shop.models import Payment, Stock
from project.shop.receipts import send_receipt
from relay import webhooks

SKU = "DOCK-7"


@dataclass(frozen=True)
class Charge:
    id: str
    payment_id: int


@job(name="shop.checkout")
def checkout(payment_id: int) -> None:
    steps.run("reserve", reserve, SKU, atomic=True, undo=release)
    steps.run("charge", charge_card, payment_id, undo=refund)
    steps.wait_for(f"paid:{payment_id}", timeout="45s")  # A real shop would wait for days.
    steps.sleep("pack", "3s")
    steps.run("label", buy_label, payment_id, undo=void_label)
    steps.run("receipt", enqueue_receipt, payment_id, atomic=True)
    steps.run("publish", publish_shipment, payment_id, atomic=True)


def reserve(sku: str) -> str:
    if not Stock.objects.filter(sku=sku, units__gt=0).update(units=F("units") - 1):
        raise Fail(f"{sku} is sold out.")
    return sku


@job(name="shop.release", atomic=True)
def release(sku: str) -> None:
    Stock.objects.filter(sku=sku).update(units=F("units") + 1)


def charge_card(payment_id: int) -> Charge:
    payment = Payment.objects.get(pk=payment_id)
    key = {"Idempotency-Key": steps.idempotency_key()}
    response = session("cards").post("/charges", json={"cents": payment.cents}, headers=key)
    response.raise_for_status()
    Payment.objects.filter(pk=payment_id).update(status=Payment.Status.CHARGED)
    return Charge(response.json()["id"], payment_id)


@job(name="shop.refund")
def refund(charge: Charge) -> None:
    key = {"Idempotency-Key": str(current_job().id)}
    session("cards").post("/refunds", json={"charge": charge.id}, headers=key).raise_for_status()
    Payment.objects.filter(pk=charge.payment_id).update(status=Payment.Status.REFUNDED)


def buy_label(payment_id: int) -> str:
    city = Payment.objects.get(pk=payment_id).city
    key = {"Idempotency-Key": steps.idempotency_key()}
    response = session("carrier").post("/labels", json={"city": city}, headers=key)
    if response.status_code == 422:  # A retry would get the same answer.
        raise Fail(f"The carrier does not deliver to {city}.")
    response.raise_for_status()
    return str(response.json()["id"])


@job(name="shop.void_label")
def void_label(label: str) -> None:
    key = {"Idempotency-Key": str(current_job().id)}
    session("carrier").post("/voids", json={"label": label}, headers=key).raise_for_status()


def enqueue_receipt(payment_id: int) -> None:
    """The mail is a job of its own, so that a broken mail service cannot undo a sale."""
    send_receipt.enqueue(payment_id)


def publish_shipment(payment_id: int) -> None:
    """Sends a webhook to each endpoint that this client has, if any."""
    payment = Payment.objects.select_related("invoice").get(pk=payment_id)
    data = {"payment": payment.pk, "city": payment.city}
    webhooks.publish("order.shipped", data, owner=f"client:{payment.invoice.client}")
