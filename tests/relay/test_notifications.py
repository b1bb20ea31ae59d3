import base64
import json

import pytest
from django.db import transaction
from standardwebhooks import Webhook

from jobs.testing import drain
from outbound.testing import Reply
from relay.deliveries import transitions
from relay.models import Delivery
from seawall.config import schema
from seawall.config.validation import validate
from seawall.errors import ConfigError
from tests.relay.conftest import states

SECRET = f"whsec_{base64.b64encode(bytes(32)).decode()}"
HOOK = "/v1/hooks"


@pytest.fixture
def notify(configure):
    def notify(**options):
        notify = {"upstream": "shop", "path": "hooks"} | options
        configure(delivery={"notify": notify, "signing_secrets": [SECRET], "max_backlog": 1})

    return notify


@pytest.mark.parametrize(
    ("options", "status", "announced"),
    [
        ({}, 200, []),
        ({}, 400, ["delivery.failed"]),
        ({}, 500, ["delivery.unknown"]),
        ({"on": ["Delivered"]}, 200, ["delivery.delivered"]),
        ({"on": ["delivered"]}, 400, []),
    ],
)
def test_the_chosen_outcomes_are_announced_in_signed_deliveries(
    ended, notify, upstream, options, status, announced
):
    notify(**options)
    upstream.script(HOOK, Reply(200))

    delivery = ended(status, key="order-7")

    events = [Webhook(SECRET).verify(call.body, dict(call.headers)) for call in upstream.calls(HOOK)]
    assert [event["type"] for event in events] == announced
    facts = {"id": str(delivery.id), "idempotency_key": "order-7", "caller": "ana", "response_status": status}
    assert all(facts.items() <= event["data"].items() for event in events)


def test_a_notification_that_fails_causes_no_other_and_shows_no_query(ana, notify, upstream):
    notify()
    upstream.script("*", Reply(400))
    ana.send("/relay/shop/orders?api_key=secret")

    drain()

    assert states() == ["failed", "failed"]
    assert json.loads(upstream.calls(HOOK)[0].body)["data"]["path"] == "/orders"


def test_a_notification_is_stored_with_the_outcome_or_not_at_all(ana, notify):
    notify(on=["cancelled"])
    ana.send()

    with transaction.atomic():
        transitions.cancel(Delivery.objects.get(), "olga")
        assert states() == ["cancelled", "pending"]
        transaction.set_rollback(True)

    assert states() == ["pending"]


def test_notifications_need_an_upstream_that_takes_deliveries():
    url = "http://127.0.0.1:9"
    shop = {"url": url, "relay": {"delivery": {"notify": {"upstream": "ops"}}}}

    with pytest.raises(ConfigError, match=r"notify names ops, which takes no deliveries"):
        validate(schema(), {"upstreams": {"shop": shop, "ops": {"url": url}}}, "it")
