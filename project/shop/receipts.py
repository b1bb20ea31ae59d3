"""Shows a job that calls an upstream."""

from jobs import current_job, job
from outbound import session
from project.shop.models import Payment


@job(name="shop.send_receipt", retries=10)
def send_receipt(payment_id: int) -> None:
    payment = Payment.objects.get(pk=payment_id)
    message = {"to": payment.invoice.client, "text": f"We have received {payment.cents} cents."}
    # A job can run again after a crash. Its id stays the same, so the mail is still sent once.
    key = {"Idempotency-Key": str(current_job().id)}
    session("mail").post("/messages", json=message, headers=key).raise_for_status()
    Payment.objects.filter(pk=payment_id).update(receipt_sent=True)
