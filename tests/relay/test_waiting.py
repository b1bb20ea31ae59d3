"""`Prefer: wait=N`."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import requests

from jobs.testing import drain
from outbound.testing import Reply
from relay.deliveries import transitions
from relay.deliveries.prefer_wait import requested_wait
from relay.models import Delivery


@pytest.mark.parametrize(
    ("header", "wait"),
    [
        ("wait=10", 10),
        ('respond-async, WAIT = "5"; a=b', 5),
        ("wait=500ms, wait=9", 0.5),
        ("wait=3600", 35),
        ("return=minimal, nowait=3", 0),
    ],
)
def test_the_wait_is_read_among_other_preferences(header, wait):
    assert requested_wait({"prefer": header}) == wait


@pytest.mark.parametrize("header", ["wait", "wait=", "wait=soon", "wait=-1"])
def test_a_wait_that_cannot_be_read_stores_nothing(ana, header):
    assert ana.send(headers={"Prefer": header}).json()["code"] == "bad_header"
    assert not Delivery.objects.exists()


def test_a_caller_who_waits_gets_the_upstreams_response_or_else_202(site, postgres_url, upstream):
    release = Event()
    upstream.script("/orders", Reply(429), Reply(201, body=b"made", headers={"Location": "/orders/7"}))
    upstream.script("/declined", Reply(402, body=b"no funds"))
    upstream.script("/slow", lambda _: release.wait(60) and Reply(200, body=b"late"))
    upstream.script("/lost", Reply(429), Reply(reset=True))
    upstream.script("/many", lambda call: Reply(200, body=call.body, delay=0.5))
    site.configure(f"""
        [upstreams.shop]
        url = "{upstream.url}"
        relay = {{ callers = ["ana"], delivery = {{ delay = 0, concurrency = 20 }} }}
    """)
    site.worker(wait=False)
    web, token = site.web(), site.run("token", "create", "ana").stdout.strip()

    def post(path, wait=30, body=""):
        headers = {
            "Authorization": f"Bearer {token}",
            "Prefer": f"wait={wait}",
            "Idempotency-Key": path + body,
        }
        return requests.post(f"{web.url}/relay/shop{path}", body, headers=headers, timeout=40)

    first, again = post("/orders"), post("/orders")
    for response in (first, again):
        assert (response.status_code, response.text, response.headers["Location"]) == (
            201,
            "made",
            "/relay/shop/orders/7",
        )
    assert first.headers["Seawall-Delivery"] == upstream.calls()[0].headers["Idempotency-Key"]
    assert (first.headers["Preference-Applied"], again.headers["Idempotent-Replayed"]) == ("wait=30", "true")
    assert len(upstream.calls("/orders")) == 2
    assert (post("/declined").status_code, post("/declined").text) == (402, "no funds")
    assert (post("/lost").status_code, post("/lost").json()["state"]) == (202, "unknown")

    try:
        late = post("/slow", wait="200ms")
        assert (late.status_code, "Preference-Applied" in late.headers) == (202, False)
    finally:
        release.set()
    assert post("/slow").text == "late"

    numbers = list(map(str, range(20)))
    with ThreadPoolExecutor(20) as callers:
        assert [each.text for each in callers.map(lambda body: post("/many", body=body), numbers)] == numbers


@pytest.mark.django_db(transaction=True)
def test_a_repeat_does_not_get_the_old_error_of_a_write_that_is_settled_as_delivered(ana, upstream):
    upstream.script("*", Reply(500))
    ana.send(key="k")
    drain()
    assert ana.send(key="k", headers={"Prefer": "wait=20"}).status_code == 500

    transitions.settle(Delivery.objects.get(), "test", arrived=True)

    repeat = ana.send(key="k", headers={"Prefer": "wait=20"})
    assert (repeat.status_code, repeat.json()["state"]) == (202, "delivered")


def test_a_wait_as_long_as_the_deadline_still_gets_its_202(site, upstream):
    site.configure(f"""
        server.deadline = 1
        upstreams.shop = {{ url = "{upstream.url}", relay.callers = ["ana"] }}
    """)
    sent = {
        "Authorization": f"Bearer {site.run('token', 'create', 'ana').stdout.strip()}",
        "Prefer": "wait=1",
    }
    url = f"{site.web().url}/relay/shop/orders"

    with ThreadPoolExecutor(30) as pool:
        responses = list(pool.map(lambda _: requests.post(url, headers=sent, timeout=30), range(30)))

    stored = [each for each in responses if each.status_code == 202]
    # One that the deadline met before it was stored is refused, and leaves no row.
    assert len({each.json()["id"] for each in stored}) == len(stored) > 0
    assert len(json.loads(site.run("deliveries", "list", "--json").stdout)) == len(stored)
