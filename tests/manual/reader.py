"""Runs the manual's Python examples, each page from top to bottom in a process of its own.

It is started in a migrated site, with the address of an upstream. It prints each page's outcome as JSON.
"""

import json
import os
import sys
import traceback
import types
from pathlib import Path

import django
from django.db import connections

from tests.support.docs import PAGES, examples

# What an example leaves to its reader, before it and after it. The ending uses what the page declared.
ALL = """
from decimal import Decimal
from django.contrib.auth.models import Group
from django.db import transaction
from django.http import JsonResponse
from django.test import RequestFactory
from jobs import job
from jobs.models import Job
from jobs.testing import drain
"""
PRICES = """
from django.db import connection, models

class Price(models.Model):
    sku, cents = models.CharField(max_length=20), models.IntegerField()

    class Meta:
        app_label = "seawall"

if Price._meta.db_table not in connection.introspection.table_names():  # The pages share a database.
    with connection.schema_editor() as editor:
        editor.create_model(Price)
Price.objects.update_or_create(sku="USB-64", defaults={"cents": 5})
load_price = lambda: 5

@job(name="billing.push_price")
def push_price_to_erp(sku: str, cents: int) -> None: ...
"""
SERVICES = """
from django.core.asgi import get_asgi_application
from unittest.mock import Mock
price_list, remind_abandoned_carts, apply, read_feed, Search = (Mock() for _ in range(5))
"""
AROUND = {
    "README.md": (
        "load_price = len",
        """
assert price("HUB") == 3
assert forecast(RequestFactory().get("/?city=Lyon", headers={"Host": "localhost"})).status_code == 200
""",
    ),
    "admin.md": ("count_sold_out = lambda: 3", "assert stock(None).troubles"),
    "cache-a-view.md": (
        "",
        """
request = lambda: RequestFactory().get("/?city=Lyon", headers={"Host": "localhost"})
assert "fwd=miss; stored" in forecast(request())["Cache-Status"]
assert "hit" in forecast(request())["Cache-Status"]
""",
    ),
    "cache-data.md": (
        PRICES,
        """
assert get_price("USB-64") == 5
set_price("USB-64", 7)
assert get_price("USB-64") == 7
""",
    ),
    "data-cache.md": (
        PRICES,
        "",
    ),
    "deliveries.md": ("", 'drain(); delivery.refresh_from_db(); assert delivery.state == "delivered"'),
    "health.md": (
        "from unittest.mock import Mock; search_client = Mock()",
        """
from health import report
assert {"search", "storage"} <= {each.name for each in report().checks}
assert search_client.ping.called
""",
    ),
    "idempotent-post.md": (
        "from unittest.mock import Mock; Payment = Mock(); Payment.objects.create.return_value.pk = 1",
        """
headers = {"Host": "localhost", "Idempotency-Key": "7"}
request = lambda: RequestFactory().post("/", {"order": 7}, headers=headers)
assert [pay(request()).status_code for _ in range(2)] == [201, 201]
assert Payment.objects.create.call_count == 1
""",
    ),
    "jobs.md": (
        "",
        """
drain()
assert Job.objects.get(name="billing.sync").state == "succeeded"
""",
    ),
    "job-keys.md": ("", "assert reindex.enqueue(1).id == reindex.enqueue(1).id"),
    "outbound.md": (
        """
import requests, types
sdk = types.SimpleNamespace(session=requests.Session())
""",
        "",
    ),
    "protect-a-call.md": ("", 'assert forecast_for("Lyon") == {"sky": "clear"}'),
    "run-a-job.md": (
        PRICES + "fetch_prices = lambda page: [Price(sku='imported', cents=page)]",
        """
import_prices.enqueue(3)
drain()
assert Price.objects.filter(sku="imported").count() == 3
assert Job.objects.filter(name="billing.send_receipt").latest("id").state == "succeeded"
""",
    ),
    "schedule-a-job.md": (
        """
@job(name="billing.invoice")
def invoice(customer: int) -> None: ...
""",
        "",
    ),
    "serve-many-tenants.md": ("", 'assert archive.enqueue(4).fair_key == "tenant:4"'),
    "services.md": (SERVICES, ""),
    "steps.md": (
        """
shipped = []
def reserve(order_id): return 1
def buy_label(order_id, payment): shipped.append((order_id, payment))
""",
        """
checkout.enqueue(7)
steps.emit("paid:7", "card")
drain()
assert not shipped
drain("1h")
assert shipped == [(7, "card")]
""",
    ),
    "testing.md": (
        SERVICES + examples("services.md", "python")[0],
        "assert price_list.called and remind_abandoned_carts.called and Search.objects.bulk_create.called",
    ),
    "webhooks-out.md": (
        "from relay.models import Delivery",
        'drain(); assert Delivery.objects.get(endpoint_id=endpoint.id).state == "delivered"',
    ),
}


def runnable(page):
    """Sample tests run as tests, and two pages have tests that follow them step by step."""
    if page in ("adoption.md", "getting-started.md"):
        return []
    return [it for it in examples(page, "python") if "def test_" not in it]


def read(page, upstream):
    before, after = AROUND.get(page, ("", ""))
    module = sys.modules["example"] = types.ModuleType("example")
    for code in [ALL, before, *runnable(page), after]:
        exec(compile(code.replace("https://example.com", upstream), page, "exec"), vars(module))


def in_a_child(page, upstream):
    outcome = Path("outcome")
    outcome.write_text("It did not end.")
    if not (child := os.fork()):
        try:
            read(page, upstream)
            outcome.write_text("ran")
        except BaseException:
            outcome.write_text(traceback.format_exc())
        os._exit(0)
    os.waitpid(child, 0)
    return outcome.read_text()


if __name__ == "__main__":
    django.setup()
    connections.close_all()
    outcomes = {page: in_a_child(page, sys.argv[1]) for page in PAGES if runnable(page)}
    Path("outcomes.json").write_text(json.dumps(outcomes))
