"""The partner that sends webhooks to the site, and the customer that gets the site's messages."""

import base64
import json
import secrets
from collections import Counter
from datetime import UTC, datetime

from standardwebhooks import Webhook, WebhookVerificationError

from outbound.testing import Reply

PARTNER_SECRET = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
HEALTHY = ("/hooks/first", "/hooks/second")
BROKEN = "/hooks/broken"
SUBSCRIBE = """
import json, pathlib
from relay.webhooks import subscribe
made = {{path: subscribe(owner="customer", url={url!r} + path, description=path) for path in {paths!r}}}
pathlib.Path({file!r}).write_text(json.dumps({{path: it.secret for path, it in made.items()}}))
"""


def signed(label):
    """The headers and the body of the partner's webhook. Its id is the label."""
    body, now = json.dumps({"type": "order.paid", "label": label}), datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "webhook-id": label,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(PARTNER_SECRET).sign(label, now, body),
    }
    return headers, body


class Customer:
    """It has two healthy endpoints, and one that always fails."""

    def __init__(self, site, upstream):
        self._arrivals = []  # The path, the label, the `webhook-id` and whether the signature was valid.
        file = site.folder / "endpoint-secrets.json"
        site.python(SUBSCRIBE.format(url=upstream.url, paths=[*HEALTHY, BROKEN], file=str(file)))
        self._secrets = json.loads(file.read_text())
        for path in self._secrets:
            upstream.script(path, self._receive)

    def _receive(self, call):
        # A signature is checked on arrival, because it expires long before a soak ends.
        try:
            Webhook(self._secrets[call.target]).verify(call.body, dict(call.headers))
            is_valid = True
        except WebhookVerificationError:
            is_valid = False
        try:
            label = json.loads(call.body)["data"]
        except ValueError:  # Its sender was killed between the head and the body.
            return Reply(400)
        self._arrivals.append((call.target, label, call.headers["webhook-id"], is_valid))
        return Reply(500 if call.target == BROKEN else 200, delay=0.2)  # So that faults find calls in flight.

    def labels(self, *paths):
        return Counter(label for path, label, _, _ in self._arrivals if path in paths)

    def badly_signed(self):
        return sum(not is_valid for *_, is_valid in self._arrivals)

    def with_changed_ids(self):
        ids = Counter((path, label) for path, label, _ in {it[:3] for it in self._arrivals})
        return sum(count > 1 for count in ids.values())
