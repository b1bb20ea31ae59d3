"""The tests that the manual shows, collected as they stand there."""

import pytest
import requests  # noqa: F401
from django.core.mail import send_mail
from django.http import HttpResponse
from django.urls import path

from jobs import job
from outbound import session  # noqa: F401
from tests.support.docs import PAGES, examples

pytestmark = pytest.mark.urls(__name__)


@job(name="manual.send_receipt")
def send_receipt(order_id: int) -> None:
    send_mail("Receipt", str(order_id), None, ["customer@example.com"])


@job(name="manual.send_reminder")
def send_reminder() -> None: ...


def pay(request, order_id):
    send_receipt.using(delay="1m").enqueue(order_id)
    return HttpResponse()


urlpatterns = [path("billing/orders/<int:order_id>/pay/", pay)]

# Examples that use the pytest plugin run in tests/adoption and in test_checkout_guide.py.
for page in PAGES:
    for example in examples(page, "python"):
        if "def test_" in example and "seawall_upstream" not in example:
            exec(compile(example, page, "exec"))
