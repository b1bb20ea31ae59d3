"""Stores one of everything, and keeps the database and the queued messages as they then are.

`python -m tests.contract.storing NUMBER` writes stored/NUMBER/. Add one when a stored format changes, and
never rewrite one that was released.
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.site import Site

STORED = Path(__file__).with_name("stored")
QUEUES = "celery*"  # Redis has a list for each priority.

APP = {
    "tasks.py": """
        from dataclasses import dataclass
        from datetime import date
        from decimal import Decimal
        from uuid import UUID
        from jobs import Fail, current_job, job

        @dataclass
        class Line:
            amount: Decimal
            due: date

        @job(name="billing.invoice")
        def invoice(order: UUID, lines: list[Line]) -> str:
            return f"{order.int}: {lines[0].amount * 2} by {lines[0].due:%d %B}"

        @job(name="billing.note")
        def note(text: str) -> str:
            if text == "doomed" and current_job().attempt == 1:
                raise Fail("not yet")
            return text
    """,
    "urls.py": """
        import uuid
        from django.http import HttpResponse
        from django.urls import path
        from django.views.decorators.csrf import csrf_exempt
        from inbound import idempotent

        @csrf_exempt
        @idempotent
        def pay(request):
            return HttpResponse(uuid.uuid4().hex, status=201)

        urlpatterns = [path("pay", pay)]
    """,
}

STORE = """
    import io, json
    from datetime import date
    from decimal import Decimal
    from uuid import UUID
    from django.core.management import call_command
    from django.test import Client
    from billing.tasks import Line, invoice, note
    from jobs.testing import drain
    import relay

    def seawall(*words):
        call_command(*words, stdout=(printed := io.StringIO()), stderr=io.StringIO())
        return printed.getvalue().strip()

    ids = {"succeeded": note.using(key="k").enqueue("déjà").id, "failed": note.enqueue("doomed").id}
    drain()
    first = invoice.using(priority="high").enqueue(UUID(int=7), [Line(Decimal("1.25"), date(2030, 1, 31))])
    ids["queued"] = first.id
    ids["continuation"] = note.using(after=first).enqueue("after").id
    ids["delayed"] = note.using(delay="1h").enqueue("later").id
    ids["paused"] = note.using(queue="held").enqueue("held").id
    seawall("jobs", "pause", "held")
    seawall("upstreams", "open", "closed")
    seawall(
        "schedules", "create", "monthly", "--job", "billing.note", "--arguments", '{"text": "tick"}',
        "--cron", "0 0 9 ? * MON#1", "--timezone", "America/New_York",
    )

    token = seawall("token", "create", "storefront", "--operator")
    client = Client(headers={"Host": "localhost", "Authorization": f"Bearer {token}", "Idempotency-Key": "7"})
    delivery = client.post("/relay/shop/orders?a=%2F", bytes(range(256)), "image/x-odd").json()["id"]
    paid = client.post("/billing/pay", "5", "text/plain").text

    # One line of four: a cancelled one, one with two keys, one from Python and one from a caller.
    cancelled = relay.deliver("ledger", "PUT", "/accounts/1", body="0").id
    line = [relay.deliver("ledger", "PUT", "/accounts/1", body="1", order_key="transfer").id]
    line.append(relay.deliver("ledger", "PUT", "/accounts/1", json={"é": 2}, key="python").id)
    own = {"Idempotency-Key": "8", "Seawall-Order-Key": "mine"}
    line.append(client.put("/relay/ledger/accounts/1", "3", "text/plain", headers=own).json()["id"])
    seawall("deliveries", "cancel", str(cancelled))

    facts = {"jobs": ids, "token": token, "delivery": delivery, "paid": paid, "line": line}
    print(json.dumps(facts, default=str))
"""


def prepare(site, upstream_url):
    site.env["SECRET_KEY"] = "the key of the stored fixtures"
    site.add_app("billing", APP)
    site.configure(f"""
        upstreams.shop = {{ url = "{upstream_url}", relay.callers = ["storefront"] }}
        upstreams.closed = {{ url = "{upstream_url}" }}

        [upstreams.ledger]
        url = "{upstream_url}"
        relay = {{ callers = ["storefront"], delivery.delay = 0, paths."/accounts/*".order_key = "accounts" }}
    """)


def store(target):
    with tempfile.TemporaryDirectory() as folder, empty_site(Path(folder)) as site:
        prepare(site, "http://127.0.0.1:9")  # Never called: no worker runs.
        site.run("migrate")
        save(site, target, json.loads(site.python(STORE)))


def empty_site(folder):
    return Site(folder, f"sqlite:///{folder / 'db.sqlite3'}")


def save(site, target, facts):
    with site.redis.client() as redis:
        lists = sorted(redis.scan_iter(QUEUES, _type="list"))
        queues = {key.decode(): list(map(json.loads, redis.lrange(key, 0, -1))) for key in lists}
    with closing(sqlite3.connect(site.folder / "db.sqlite3")) as database:
        for table, column in [("job", "worker"), ("attempt", "worker"), ("attempt", "traceback")]:
            database.execute(f"UPDATE seawall_jobs_{table} SET {column} = ''")  # They name this machine.
        database.execute("DELETE FROM seawall_presence")  # So do these.
        database.execute("UPDATE seawall_inbound_idempotencykey SET expires_at = '2999-01-01 00:00:00'")
        dump = "\n".join(database.iterdump())
    for message in (each for queue in queues.values() for each in queue):
        message["headers"]["origin"] = ""
    target.mkdir()
    (target / "database.sql").write_text(dump + "\n")
    for name, value in {"queues": queues, "facts": facts}.items():
        (target / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


def restore(site, source):
    """Fill an empty site with what `save` kept, and return the facts."""
    with closing(sqlite3.connect(site.folder / "db.sqlite3")) as database:
        database.executescript((source / "database.sql").read_text())
    with site.redis.client() as redis:
        for key, messages in json.loads((source / "queues.json").read_text()).items():
            redis.rpush(key, *map(json.dumps, messages))
    return json.loads((source / "facts.json").read_text())


if __name__ == "__main__":
    store(STORED / sys.argv[1])
