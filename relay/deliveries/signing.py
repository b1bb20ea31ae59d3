"""Signatures by the Standard Webhooks scheme: https://www.standardwebhooks.com"""

import base64
import hmac
from collections.abc import Sequence

from pydantic import SecretStr

from relay.config.schema import signing_key


def signature_headers(secrets: Sequence[SecretStr], id: str, now: float, body: bytes) -> dict[str, str]:
    """One signature for each secret, so that the upstream can change from one to the next at any time."""
    if not secrets:
        return {}
    timestamp = str(int(now))
    macs = [hmac.new(signing_key(secret), f"{id}.{timestamp}.".encode(), "sha256") for secret in secrets]
    for mac in macs:
        mac.update(body)  # Joining it to the prefix would copy it.
    signatures = " ".join(f"v1,{base64.b64encode(mac.digest()).decode()}" for mac in macs)
    return {"webhook-id": id, "webhook-timestamp": timestamp, "webhook-signature": signatures}
