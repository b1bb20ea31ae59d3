import base64
import hashlib
import hmac
import json
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
import stripe
from django.core import checks
from django.utils import timezone
from slack_sdk.signature import SignatureVerifier
from standardwebhooks import Webhook as Standard
from twilio.request_validator import RequestValidator

from jobs import Fail, job
from jobs.definition.registry import registry
from jobs.models import Job
from jobs.testing import drain
from outbound.testing import Reply
from relay import webhooks
from relay.models import Webhook
from relay.webhooks import retention
from relay.webhooks.receiving import storing
from seawall.config import parse
from seawall.errors import ConfigError

pytestmark = pytest.mark.django_db

SECRET = "whsec_" + base64.b64encode(b"a secret of more than 24 bytes").decode()
URL = "http://testserver/webhooks/partner"
EVENT = {"id": "evt_1", "event_id": "evt_1", "type": "invoice.paid", "data": {"object": {"id": "in_é"}}}


def mac(secret, body):
    return hmac.digest(secret.encode(), body.encode(), "sha256")


# Each returns a request's headers. The providers' own packages sign wherever they can.
def by_stripe(secret, body, at, id):
    signature = stripe.WebhookSignature._compute_signature(f"{at}.{body}", secret)
    return {"Stripe-Signature": f"t={at},v1=00,v1={signature},v0=1"}


def by_github(secret, body, at, id):
    signature = f"sha256={mac(secret, body).hex()}"
    return {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": id, "X-GitHub-Event": "invoice.paid"}


def by_shopify(secret, body, at, id):
    signature = base64.b64encode(mac(secret, body)).decode()
    return {"Shopify-Hmac-SHA256": signature, "Shopify-Webhook-Id": id, "Shopify-Topic": "invoice.paid"}


def by_slack(secret, body, at, id):
    signature = SignatureVerifier(secret).generate_signature(timestamp=str(at), body=body)
    return {"X-Slack-Signature": signature, "X-Slack-Request-Timestamp": str(at)}


def by_twilio(secret, body, at, id):
    signature = RequestValidator(secret).compute_signature(URL + query_for(body), {})
    return {"X-Twilio-Signature": signature, "I-Twilio-Idempotency-Token": id}


def by_standard(secret, body, at, id):
    signature = Standard(secret).sign(id, datetime.fromtimestamp(at, UTC), body)
    return {"webhook-signature": f"v1,AAAA {signature}", "webhook-id": id, "webhook-timestamp": str(at)}


def by_table(secret, body, at, id):
    return {"X-Sig": mac(secret, f"{at}:{body}").hex().upper(), "X-At": str(at), "X-Id": id}


def query_for(body):
    return f"?bodySHA256={hashlib.sha256(body.encode()).hexdigest()}"


TABLE = {"header": "X-Sig", "signed": "{timestamp}:{body}", "timestamp_header": "X-At", "id_header": "X-Id"}
SIGNERS = {name.removeprefix("by_"): it for name, it in dict(globals()).items() if name.startswith("by_")}


class Partner:
    def __init__(self, client, settings):
        self._client, self._settings, self.handled, self.fails = client, settings, [], False

    def declare(self, provider, upstreams=None, **options):
        self.provider, other = provider, "whsec_" + base64.b64encode(b"next" * 8).decode()
        source = {"verify": TABLE if provider == "table" else provider, "secrets": [other, SECRET]}
        sources = {"partner": source | {"job": "test.handle"} | options}
        self._settings.SEAWALL = {"webhooks": {"sources": sources}, "upstreams": upstreams or {}}

    def send(self, event=EVENT, *, secret=SECRET, age=0, id="evt_1", tamper="", headers=None):
        body = json.dumps(event, ensure_ascii=False)
        sent = SIGNERS[self.provider](secret, body, int(time.time()) - age, id) | (headers or {})
        url = URL + query_for(body) * (self.provider == "twilio")
        return self._client.post(url, body + tamper, "application/json", headers=sent)


@pytest.fixture
def partner(client, settings):
    partner = Partner(client, settings)

    @job(name="test.handle")
    def handle(webhook_id: str) -> None:
        partner.handled.append(webhooks.received(webhook_id))
        if partner.fails:
            raise Fail

    yield partner
    del registry["test.handle"]


@pytest.mark.parametrize("provider", SIGNERS)
def test_a_signed_webhook_is_handled_once_and_a_forged_one_is_not_stored(partner, provider):
    partner.declare(provider, types=["invoice.*"])
    wrong = "whsec_" + base64.b64encode(b"wrong" * 6).decode()
    assert [partner.send(secret=wrong).status_code, partner.send(tamper=" ").status_code] == [401, 401]
    assert not Webhook.objects.exists()
    assert [partner.send().status_code, partner.send(EVENT | {"pending": 2}).status_code] == [200, 200]
    drain(raise_errors=True)
    [webhook] = partner.handled
    assert (webhook.type, webhook.json, webhook.headers["Content-Type"]) == (
        "invoice.paid",
        EVENT,
        "application/json",
    )
    assert not any(word in name for name in webhook.headers for word in ("sig", "hmac"))


@pytest.mark.parametrize("provider", ["stripe", "slack", "standard", "table"])
@pytest.mark.parametrize("age", [400, -400])
def test_an_old_or_future_timestamp_is_refused(partner, provider, age):
    partner.declare(provider)
    assert partner.send(age=age).json()["code"] == "old_timestamp"


@pytest.mark.parametrize("provider", ["github", "shopify", "twilio"])
def test_a_copy_under_another_unsigned_id_is_a_repeat(partner, provider):
    partner.declare(provider)
    assert {partner.send(id=id).status_code for id in ("1", "2")} == {200}
    assert drain() == 1


def test_one_body_for_two_types_is_two_webhooks(partner):
    partner.declare("shopify")
    for topic in ("orders/create", "orders/updated"):
        partner.send(id=topic, headers={"Shopify-Topic": topic})
    assert drain() == 2


def test_twilios_form_is_verified_against_the_public_url(partner, client):
    partner.declare("twilio", url="https://shop.example/sms")
    form = {"Body": "Olá & adeus", "From": "+15550100", "Empty": ""}
    headers = {
        "X-Twilio-Signature": RequestValidator(SECRET).compute_signature("https://shop.example/sms?a=1", form)
    }
    response = client.post(
        f"{URL}/?a=1", urlencode(form), "application/x-www-form-urlencoded", headers=headers
    )
    drain()
    assert (response.content, partner.handled[0].json) == (b"<Response/>", form)


def test_twilio_may_sign_with_sha256(partner, client):
    partner.declare("twilio")
    headers = {
        "X-Twilio-Signature": RequestValidator(SECRET).compute_signature(URL, {}, "HMAC_SHA256"),
        "X-Twilio-Webhooks-Signature-Settings": "key=k,algorithm=HMAC_SHA256",
    }
    response = client.generic("POST", URL, CONTENT_TYPE="application/x-www-form-urlencoded", headers=headers)
    assert (response.status_code, Webhook.objects.get().json) == (200, {})


@pytest.mark.parametrize("prefix", ["", "sha256=", "v1,", "HMAC ", "a=b, c="])
def test_a_tables_prefix_may_be_any_text(partner, client, prefix):
    partner.declare("table", verify={"header": "Authorization", "prefix": prefix})
    headers = {"Authorization": f"{prefix}00, {prefix}{mac(SECRET, '{}').hex()}"}
    assert client.post(URL, "{}", "application/json", headers=headers).status_code == 200


def test_handshakes_and_unwanted_types_are_answered_and_not_stored(partner):
    partner.declare("slack", types=["message"])
    assert partner.send({"type": "url_verification", "challenge": "abc"}).content == b"abc"
    assert partner.send().status_code == 200
    partner.declare("github")
    assert partner.send(headers={"X-GitHub-Event": "ping"}).status_code == 200
    assert not Webhook.objects.exists()


def test_size_and_rate_have_limits_with_room_for_github(partner):
    partner.declare("github")
    assert partner.send({"commits": "x" * 25_000_000}).status_code == 200
    partner.declare("github", max_size=200, rate="2/h")
    assert partner.send({"commits": "x" * 200}).status_code == 413
    assert [partner.send({"n": n}, id=str(n)).status_code for n in range(3)] == [200, 200, 429]


@pytest.mark.parametrize(
    "event",
    [[], None, {"id": {"a": 1}}, {"id": "\0\ud800".encode(errors="replace").decode() * 200, "type": 5}],
    ids=range(4),
)
def test_a_signed_body_of_any_shape_is_stored(partner, event):
    partner.declare("stripe", order_key="{data.object.id}")
    assert (partner.send(event).status_code, drain()) == (200, 1)


def test_webhooks_about_one_object_wait_for_each_other_and_an_unhandled_one_is_never_pruned(partner):
    partner.declare("stripe", order_key="{data.object.id}")
    partner.fails = True
    for event in (EVENT, EVENT | {"id": "2"}):
        partner.send(event)
    assert drain() == 1
    partner.fails = False
    partner.send({"id": "3"})
    drain()
    for days in (0, 31):
        retention.prune(timezone.now() + timedelta(days=days))
    assert sorted(Webhook.objects.values_list("provider_id", flat=True)) == ["2", "evt_1"]
    storing.replay(Webhook.objects.get(provider_id="2"))
    assert Job.objects.filter(line="order webhook:partner:in_é").count() == 3


@pytest.mark.parametrize(("job_now", "order"), [("test.handle", "12"), ("test.other", "21")])
def test_a_replay_does_not_wait_behind_its_own_failed_job(partner, job_now, order, monkeypatch):
    other = job(name="test.other")(lambda id: partner.handled.append(webhooks.received(id)))
    monkeypatch.setitem(registry, "test.other", registry.pop(other.name))
    partner.declare("stripe", order_key="{data.object.id}")
    partner.fails = True
    for id in "12":
        partner.send(EVENT | {"id": id})
    drain()
    partner.fails, partner.handled = False, []
    partner.declare("stripe", order_key="{data.object.id}", job=job_now)
    storing.replay(Webhook.objects.get(provider_id="1"))
    drain()
    assert [webhook.provider_id for webhook in partner.handled] == [*order]
    assert Webhook.objects.filter(retention.HAS_SUCCEEDED).count() == 2


def test_a_forwarded_webhook_arrives_whole_with_our_signature(partner, upstream):
    ci = {"url": upstream.url, "relay": {"delivery": {"signing_secrets": [SECRET]}}}
    partner.declare("github", {"ci": ci}, job=None, forward={"upstream": "ci", "path": "/hooks/github"})
    partner.send(headers={"Cookie": "a=b"})
    drain()
    [call] = upstream.calls("/hooks/github")
    assert Standard(SECRET).verify(call.body, dict(call.headers)) == EVENT
    assert call.headers["X-GitHub-Event"] == "invoice.paid"
    assert not {"cookie", "x-hub-signature-256"} & {name.lower() for name in call.headers}


def test_a_webhook_counts_as_handled_although_its_job_was_pruned_before_its_delivery_ended(partner, upstream):
    ci = {"url": upstream.url, "relay": {"delivery": {"signing_secrets": [SECRET]}}}
    partner.declare("github", {"ci": ci}, forward={"upstream": "ci", "path": "/hooks/github"})
    upstream.script("*", Reply(200))
    partner.send()
    Job.objects.update(state="succeeded")
    retention.prune(timezone.now())
    Job.objects.all().delete()
    assert not Webhook.objects.filter(retention.HAS_SUCCEEDED).exists()
    drain()
    retention.prune(timezone.now())
    assert Webhook.objects.get().handled_at


def test_an_order_key_with_braces_is_not_taken_for_a_template(partner):
    partner.declare("stripe", order_key="{key}")
    [argument] = registry["test.handle"].arguments.parameters
    for id in "12":
        partner.send({"id": id, "key": f"{{{argument}}}"})
    assert Job.objects.values("line").distinct().count() == 1


def test_a_webhook_whose_job_is_missing_is_not_acknowledged(partner):
    partner.declare("stripe", job="test.missing")
    assert (partner.send().status_code, Webhook.objects.count()) == (503, 0)
    assert "seawall_relay.E010" in [message.id for message in checks.run_checks()]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"job": "a", "secrets": ["s"]}, "verify"),
        ({"job": "a", "verify": False}, '"none" to accept anything'),
        ({"job": "a", "verify": "stripe"}, "`secrets` must have"),
        ({"verify": "none"}, "a `job` or a `forward`"),
        ({"job": "a", "verify": "standard", "secrets": ["not base64!"]}, "whsec_"),
        ({"job": "a", "verify": {"header": "X", "signed": "{timestamp}"}, "secrets": ["s"]}, "{body}"),
        ({"verify": "none", "forward": {"upstream": "ci"}}, "takes no deliveries"),
    ],
)
def test_a_source_that_cannot_work_is_refused_with_its_fix(source, message):
    with pytest.raises(ConfigError, match=message):
        parse({"webhooks": {"sources": {"partner": source}}}, "the test")
