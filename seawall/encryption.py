"""Encrypts the secrets that must be stored, with a key that is derived from Django's `SECRET_KEY`."""

import base64

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.utils.crypto import salted_hmac


def encrypt(secret: bytes, purpose: str) -> str:
    """Each `purpose` has a key of its own, so a value that is copied to another place cannot be read."""
    return _cipher(purpose).encrypt(secret).decode()


def decrypt(stored: str, purpose: str) -> bytes | None:
    """None if `stored` is damaged, or if its key is neither `SECRET_KEY` nor in `SECRET_KEY_FALLBACKS`."""
    try:
        return _cipher(purpose).decrypt(stored.encode())
    except InvalidToken:
        return None


def _cipher(purpose: str) -> MultiFernet:
    keys = (
        salted_hmac("seawall.encryption", purpose, secret, algorithm="sha256").digest()
        for secret in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)
    )
    return MultiFernet([Fernet(base64.urlsafe_b64encode(key)) for key in keys])
