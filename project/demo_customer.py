"""Subscribes one of the sample shop's clients to its webhooks, as a settings page would."""

from django.db import connections

from relay.models import Endpoint
from relay.webhooks.sending import endpoints

OWNER = "client:Company 0001"


def subscribe(port: int) -> str:
    """Returns the endpoint's secret. Its port changes at each start, and unsent messages follow it."""
    url = f"http://127.0.0.1:{port}/customer/hooks"
    if known := Endpoint.objects.filter(owner=OWNER).order_by("id").first():
        endpoint = endpoints.change(known.id, url=url)
    else:
        endpoint = endpoints.create(OWNER, url, ["order.*"])
    connections.close_all()
    return endpoint.secret
