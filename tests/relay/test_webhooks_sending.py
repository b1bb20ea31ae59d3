import asyncio
import json
import re
import socket
import threading
from datetime import timedelta

import pytest
from django.db import transaction
from django.utils import timezone
from standardwebhooks import Webhook as Verifier
from standardwebhooks import WebhookVerificationError

from jobs import job
from jobs.definition.registry import registry
from jobs.testing import Clock, drain
from outbound.pipeline.progress import Progress
from outbound.testing import Reply
from outbound.wire import connecting
from relay import KeyReused, Refusal, webhooks
from relay.deliveries import overview
from relay.deliveries.http_attempt import AttemptResult
from relay.deliveries.selection import DeliverySelection
from relay.deliveries.states import Outcome
from relay.models import Delivery, Endpoint, Message
from relay.webhooks import retention, sealing
from relay.webhooks.sending import attempts, endpoints
from relay.webhooks.sending.dispatcher import Dispatcher
from seawall.cancellation.io_modes import ASYNC

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def allow(settings, upstream):
    upstream.script("*", Reply(200))

    def allow(**options):
        settings.SEAWALL = {"webhooks": {"endpoints": {"allow_networks": ["127.0.0.0/8"]} | options}}

    allow()
    return allow


def subscribe(upstream, path="/hook", owner="customer:7", **options):
    return webhooks.subscribe(owner=owner, url=upstream.url + path, **options)


def publish(data=None, **options):
    return webhooks.publish("invoice.paid", data, owner="customer:7", **options)


def states():
    return sorted(Delivery.objects.values_list("state", flat=True))


def verified(secret, call):
    return Verifier(secret).verify(call.body, dict(call.headers))


def test_a_message_reaches_the_owners_matching_endpoints_signed_by_the_standard(upstream):
    endpoint = subscribe(upstream, types=["invoice.*"])
    subscribe(upstream, "/other-type", types=["order.paid"])
    subscribe(upstream, "/other-owner", owner="customer:8")
    with transaction.atomic():
        publish("rolled back")
        transaction.set_rollback(True)
    message = publish({"total": 5, "to": "Zoë"})
    assert (drain(), message.endpoint_count, states()) == (1, 1, ["delivered"])
    [call] = upstream.calls()
    assert (call.target, call.headers["webhook-id"]) == ("/hook", str(message.id))
    assert verified(endpoint.secret, call) | {"timestamp": ""} == {
        "type": "invoice.paid",
        "timestamp": "",
        "data": {"total": 5, "to": "Zoë"},
    }


def test_a_key_publishes_once(upstream):
    subscribe(upstream)
    first, again = publish({"a": 1, "b": 2}, key="9"), publish({"b": 2, "a": 1}, key="9")
    assert (first.is_new, again.is_new, again.id, drain()) == (True, False, first.id, 1)
    with pytest.raises(KeyReused):
        publish({"a": 2}, key="9")


def test_secrets_and_urls_are_encrypted_and_outlast_a_new_secret_key(upstream, settings):
    endpoint, old_key = subscribe(upstream, "/hook?token=hush"), settings.SECRET_KEY
    secret = endpoint.secret
    assert not any(word in str(Endpoint.objects.values()) for word in ("hush", secret[6:20]))
    settings.SECRET_KEY = "another"
    publish()
    drain()
    assert (states(), Endpoint.objects.get().failures) == (["pending"], 0)
    settings.SECRET_KEY_FALLBACKS = [old_key]
    retention.prune(timezone.now())
    settings.SECRET_KEY_FALLBACKS = []
    drain("1m")
    assert verified(secret, upstream.calls()[0])


def test_a_rotated_secret_signs_until_its_overlap_ends(upstream):
    endpoint = subscribe(upstream)
    secrets = [endpoint.secret, webhooks.rotate_secret(endpoint.id).secret]
    publish()
    drain()
    newest = webhooks.rotate_secret(endpoint.id, overlap=0).secret
    publish()
    drain()
    during, after = upstream.calls()
    assert all(verified(secret, during) for secret in secrets)
    assert verified(newest, after)
    for secret in secrets:
        with pytest.raises(WebhookVerificationError):
            verified(secret, after)


def test_a_name_is_judged_at_each_attempt_and_no_redirect_is_followed(upstream, allow, monkeypatch):
    port, resolve = upstream.url.rpartition(":")[2], socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **more: resolve("127.0.0.1", *rest, **more)
    )
    upstream.script("/hook", Reply(307, headers={"Location": "/elsewhere"}))
    webhooks.subscribe(owner="customer:7", url=f"http://customer.test:{port}/hook")
    publish()
    drain()
    allow(allow_networks=[])
    drain("1m")
    assert [call.target for call in upstream.calls()] == ["/hook"]
    assert "NotPublic" in Delivery.objects.get(state="pending").detail


@pytest.mark.parametrize(
    "wrong",
    [
        *(
            {"url": url}
            for url in ("example.com", "ftp://example.com", "https://", "https://a:b@example.com")
        ),
        *({"url": url} for url in ("http://10.0.0.1/", "http://[::1]/", "https://example.com/\na", None)),
        {"url": "https://example.com/" + "x" * 2000},
        {"types": []},
        {"types": ["a, b"]},
        {"owner": " "},
    ],
    ids=str,
)
def test_an_endpoint_that_cannot_work_is_refused(wrong):
    with pytest.raises(Refusal, match=f"`{next(iter(wrong))}`"):
        webhooks.subscribe(**{"owner": "a", "url": "https://example.com"} | wrong)


def test_a_dead_endpoint_gets_only_probes_harms_no_other_on_its_host_and_then_gets_everything(upstream):
    subscribe(upstream, "/dead")
    subscribe(upstream, "/well")
    upstream.script("/dead", Reply(500))
    clock = Clock()
    for number in range(30):
        publish(number)
    drain()
    for _ in range(5):
        clock.advance("10m")
        drain()
    assert (len(upstream.calls("/well")), len(upstream.calls("/dead"))) == (30, 4 + 5)
    assert not overview.backlogs()
    upstream.script("/dead", Reply(200))
    clock.advance("10m")
    drain()
    assert states() == ["delivered"] * 60


def test_a_message_that_is_always_refused_holds_no_other_back_and_is_given_up_after_three_days(upstream):
    subscribe(upstream)
    upstream.script("/hook", lambda call: Reply(400 if json.loads(call.body)["data"] == "poison" else 200))
    clock = Clock()
    publish("poison")
    for _ in range(6):
        drain()
        clock.advance("11h")
    publish("fine")
    assert (drain(), states()) == (2, ["delivered", "pending"])
    clock.advance("7h")
    drain()
    assert states() == ["delivered", "failed"]


@pytest.mark.parametrize("status", [410, 503])
def test_a_disabled_endpoint_is_reported_and_can_be_sent_what_it_missed(upstream, allow, status, monkeypatch):
    told, clock = [], Clock()
    monkeypatch.setitem(registry, "test.disabled", job(name="test.disabled")(lambda id: told.append(id)))
    allow(job="test.disabled")
    endpoint = subscribe(upstream)
    upstream.script("/hook", Reply(status))
    for _ in range(12):
        publish()
        drain()
        clock.advance("12h")
    assert (told, states()) == ([str(endpoint.id)], ["failed"] * 12)
    assert str(status) in Endpoint.objects.get().disabled_because
    upstream.script("/hook", Reply(204))
    webhooks.enable(endpoint.id, send_missed=True)
    assert (drain(), states()) == (12, ["delivered"] * 12)
    del registry["test.disabled"]


def test_deleting_an_endpoint_cancels_its_messages_and_only_ended_ones_are_pruned(upstream):
    gone = subscribe(upstream)
    publish()
    assert webhooks.unsubscribe(gone.id)
    subscribe(upstream)
    kept = publish()
    assert states() == ["cancelled", "pending"]
    retention.prune(timezone.now() + timedelta(days=31))
    assert (states(), Message.objects.get().id) == (["pending"], kept.id)


def test_an_answer_from_a_former_url_does_not_disable_the_new_one(upstream):
    endpoint, dispatcher = subscribe(upstream, "/old", description=None), Dispatcher("one")
    publish()
    [claim] = dispatcher.step(["default"])
    endpoints.change(endpoint.id, url=f"{upstream.url}/new")
    dispatcher.finished(claim, AttemptResult(Outcome.REJECTED, status=410))
    dispatcher.step([])
    drain("1m")
    assert (states(), len(upstream.calls("/new"))) == (["delivered"], 1)


def test_names_that_hang_in_dns_fail_no_other_endpoint_and_no_upstream(upstream, monkeypatch):
    hanging, answer, resolve, dispatcher = [], threading.Event(), socket.getaddrinfo, Dispatcher("one")

    def stub(host, *rest, **more):
        if host.startswith("hangs"):
            hanging.append(host)
            answer.wait(30)
        return resolve("127.0.0.1", *rest, **more)

    async def send(claims):
        *slow, well = [asyncio.create_task(attempts.send(claim, ASYNC)) for claim in claims]
        try:
            while len(hanging) + sum(task.done() for task in slow) < len(slow):
                await asyncio.sleep(0.01)
            assert (await well).status == 200
            connecting.dial("partner.test", upstream.port, 5, Progress(0), None).close()
        finally:
            answer.set()
        assert {result.status for result in await asyncio.gather(*slow)} == {200}

    monkeypatch.setattr(socket, "getaddrinfo", stub)
    for name in [*(f"hangs{number}" for number in range(70)), "well"]:
        webhooks.subscribe(owner="customer:7", url=f"http://{name}.test:{upstream.port}/")
    publish()
    claims = dispatcher.step(["default"]) + dispatcher.step(["default"])
    asyncio.run(send(sorted(claims, key=lambda claim: sealing.unseal(claim.sealed).url)))


@pytest.mark.parametrize(("slow", "status"), [("drip_body", 200), ("drip_headers", None)])
def test_an_answer_that_never_ends_is_cut_off_and_its_status_decides(upstream, allow, slow, status):
    allow(timeout=1)
    subscribe(upstream)
    upstream.script("/hook", Reply(200, b"x" * 1000, **{slow: 0.5}))
    publish()
    [claim] = Dispatcher("one").step(["default"])
    result = asyncio.run(attempts.send(claim, ASYNC))
    assert (result.status, "timed out" in result.error) == (status, True)


def test_a_list_of_deliveries_does_not_read_past_messages_to_endpoints():
    assert re.search(r"seawall_delivery_list\b", DeliverySelection.selectable()[:20].explain())
