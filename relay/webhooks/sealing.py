"""Encrypts an endpoint's URL and secrets."""

import json
from typing import NamedTuple

from django.utils.crypto import salted_hmac

from seawall import encryption
from seawall.errors import SeawallError

_PURPOSE = "webhook endpoint"


class Unreadable(SeawallError):
    def __init__(self) -> None:
        super().__init__(
            "The endpoint was encrypted with a former SECRET_KEY. Put that key in SECRET_KEY_FALLBACKS."
        )


class Contents(NamedTuple):
    url: str
    secret: str
    former: tuple[
        tuple[str, float], ...
    ] = ()  # Earlier secrets, each with the Unix time until which it signs.

    def signing_secrets(self, now: float) -> list[str]:
        return [self.secret, *(secret for secret, until in self.former if until > now)]


def seal(contents: Contents) -> str:
    return encryption.encrypt(json.dumps({"v": 1, **contents._asdict()}).encode(), _PURPOSE)


def unseal(sealed: str) -> Contents:
    if (text := encryption.decrypt(sealed, _PURPOSE)) is None:
        raise Unreadable
    stored = json.loads(text)
    return Contents(stored["url"], stored["secret"], tuple(map(tuple, stored["former"])))


def current_key() -> str:
    """It tells which rows to encrypt again after `SECRET_KEY` has changed."""
    return salted_hmac("seawall.webhooks.key", "", algorithm="sha256").hexdigest()[:16]
