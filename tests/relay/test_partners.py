"""Reads and deliveries under an upstream's OAuth, rate, fallbacks and secrets."""

import pytest
from django.core.serializers import serialize

from jobs.testing import Clock, drain
from outbound import RateLimited, session
from outbound.oauth2 import tokens
from outbound.testing import Reply, Upstream
from relay.models import Attempt, Delivery
from tests.outbound.callers import Issuer
from tests.relay.conftest import states
from tests.support.servers import free_port


def test_a_revoked_token_costs_a_delivery_no_attempt(ana, configure, upstream):
    issuer = Issuer(upstream)
    configure(oauth2=issuer.settings, delivery={"retries": 0})
    upstream.script("/v1/orders", issuer.guard)
    for _ in range(2):
        ana.send()
        drain()
        issuer.revoke()
    assert (states(), len(issuer.issued)) == (["delivered"] * 2, 2)


def test_a_delivery_is_retried_if_its_new_token_is_revoked_too(ana, configure, upstream):
    configure(oauth2=Issuer(upstream).settings)
    upstream.script("/v1/orders", Reply(401), Reply(401), Reply(200))
    ana.send()
    drain()
    assert (states(), Attempt.objects.count()) == (["delivered"], 2)


def test_a_refused_token_uses_no_retry_until_give_up_after(ana, configure, upstream, monkeypatch):
    monkeypatch.setattr(tokens, "FETCH_PAUSE", 0)
    configure(oauth2=Issuer(upstream).settings, delivery={"retries": 0, "delay": 60, "give_up_after": "5h"})
    upstream.script("/v1/orders", Reply(401))
    upstream.script("/v1/good", Reply(200))
    refused = Delivery.objects.filter(id=ana.send().json()["id"])
    seen = []
    for _ in range(4):
        ana.send("/relay/shop/good")  # So this is no outage.
        drain()
        seen.append(refused.values_list("state", "failures").get())
        Clock().advance("100m")
    assert seen == [("pending", 0)] * 3 + [("failed", 1)]


def test_a_delivery_waits_while_there_is_no_token(ana, configure, upstream):
    configure(oauth2=Issuer(upstream).settings, delivery={"retries": 0})
    upstream.script("/token", Reply(503))
    ana.send()
    drain()
    assert (states(), Attempt.objects.count(), upstream.calls("/v1/orders")) == (["pending"], 0, [])


def test_reads_deliveries_and_python_callers_share_one_rate(redis, ana, configure, upstream):
    configure(rate="3/h")
    upstream.script("*", Reply(200))
    session("shop").get("/a")
    ana.get("/relay/shop/b")
    ana.send(), ana.send()
    drain()
    assert (sorted(states()), len(upstream.calls())) == (["delivered", "pending"], 3)
    refused = ana.get("/relay/shop/c")
    assert (refused.status_code, int(refused["Retry-After"]) > 3000) == (503, True)
    with pytest.raises(RateLimited):
        session("shop").get("/d")


def test_a_read_and_an_unsent_delivery_move_to_the_fallback(ana, configure, upstream):
    configure(url=f"http://127.0.0.1:{free_port()}/v1", fallback_urls=[f"{upstream.url}/eu"])
    upstream.script("*", Reply(200))
    assert ana.get("/relay/shop/a").status_code == 200
    ana.send()
    drain()
    assert (states(), [it.target for it in upstream.calls()]) == (["delivered"], ["/eu/a", "/eu/orders"])


def test_a_delivery_that_one_address_may_have_processed_goes_to_no_other(ana, configure, upstream):
    with Upstream() as fallback:
        configure(fallback_urls=[fallback.url], honours_idempotency_key=True)
        upstream.script("*", Reply(reset=True), Reply(503), Reply(200))
        ana.send()
        drain()
        assert (states(), fallback.calls()) == (["delivered"], [])


def test_a_secret_that_the_upstream_repeats_reaches_no_caller_and_no_row(ana, configure, upstream):
    configure(query={"key": "s3cret-value"})
    upstream.script("*", lambda it: Reply(400, f"Bad: {it.target}", {"Location": it.target}))
    read = ana.get("/relay/shop/a")
    ana.send()
    drain()
    stored = Delivery.objects.get()
    assert read.text == "Bad: /v1/a?key=REDACTED"
    assert b"s3cret" not in bytes(stored.response_body)
    assert "s3cret" not in f"{read.headers} {serialize('json', [stored, *Attempt.objects.all()])}"
