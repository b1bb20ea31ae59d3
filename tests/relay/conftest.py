import pytest
from django.test import Client

from dashboard import tokens
from jobs.testing import drain
from outbound.testing import Reply, Upstream
from relay.deliveries.sender import Sender
from relay.models import Delivery


class Caller(Client):
    """A test client with a token, that passes the target on as a real server does."""

    def __init__(self, name, **options):
        self.token = tokens.create(name, actor="test", **options)
        super().__init__(headers={"Authorization": f"Bearer {self.token}"})

    def generic(self, method, path, *args, **extra):
        return super().generic(method, path, *args, RAW_URI=path, **extra)

    def send(self, path="/relay/shop/orders", body=b"{}", *, method="POST", key=None, headers=None):
        headers = (headers or {}) | ({} if key is None else {"Idempotency-Key": key})
        return self.generic(method, path, body, "application/json", headers=headers)


def claim_due(name="another"):
    """A sender that has marked what is due as being sent, and its claims. Nothing is sent."""
    sender = Sender(name)
    claims = sender.step(["default"])
    while sender.has_more:
        claims += sender.step(["default"])
    return sender, claims


def states():
    return list(Delivery.objects.order_by("id").values_list("state", flat=True))


@pytest.fixture
def olga(db):
    return Caller("olga", operator=True)


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def configure(settings, upstream):
    """Declare the upstream `shop`, whose base URL ends in /v1."""

    def configure(relay=None, delivery=None, **options):
        relay = {"callers": ["ana", "group:mobile"], "delivery": {"delay": 0} | (delivery or {})} | (
            relay or {}
        )
        shop = {"url": f"{upstream.url}/v1", "retry": {"retries": 0}, "relay": relay} | options
        settings.SEAWALL = {"upstreams": {"shop": shop, "internal": {"url": upstream.url}}}

    configure()
    return configure


@pytest.fixture
def ana(db, configure):
    return Caller("ana")


@pytest.fixture
def ended(ana, upstream):
    """Makes a delivery that the upstream answers with `status`, and with 200 if it comes again."""

    def ended(status, path="/orders", **request):
        upstream.script(f"/v1{path}", Reply(status, body=b"<script>theirs</script>"), Reply(200))
        id = ana.send(f"/relay/shop{path}", **request).json()["id"]
        drain()
        return Delivery.objects.get(id=id)

    return ended
