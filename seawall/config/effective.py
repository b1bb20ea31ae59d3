"""The settings in effect, as plain values with no secret among them."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from django.conf import settings
from django.db import connection
from pydantic import BaseModel, SecretStr

from seawall.config import config

HIDDEN = "(hidden)"
_DATABASE_KEYS = ("HOST", "PORT", "NAME", "USER")


def effective() -> dict[str, Any]:
    """The tables of `seawall.toml` with their defaults, and under `django` what the variables have set."""
    database = connection.settings_dict
    return {
        "django": {
            "debug": settings.DEBUG,
            "allowed_hosts": list(settings.ALLOWED_HOSTS),
            "csrf_trusted_origins": list(settings.CSRF_TRUSTED_ORIGINS),
            "time_zone": settings.TIME_ZONE,
            "database": {
                "vendor": connection.vendor,
                **{key.lower(): _plain(database[key]) for key in _DATABASE_KEYS if database[key]},
            },
            "redis": _addresses(settings.CACHES.get(config().redis.alias, {}).get("LOCATION")),
            "broker": _addresses(getattr(settings, "CELERY_BROKER_URL", None)),
        },
        **_plain(config()),
    }


def flattened(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its dotted key."""
    if isinstance(value, dict) and value:
        for name, inner in value.items():
            yield from flattened(inner, f"{key}.{name}" if key else name)
    else:
        yield key, value


def _plain(value: Any) -> Any:
    if isinstance(value, SecretStr):
        return HIDDEN
    if isinstance(value, BaseModel | Mapping):
        return {str(name): _plain(inner) for name, inner in dict(value).items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value))
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if value is None or isinstance(value, int | float) else str(value)


def _addresses(given: Collection[str] | None) -> str | None:
    """Return the URLs with their logins and queries hidden, since either can hold a credential."""
    if not given:
        return None
    shown = []
    for url in re.split(r"[;,](?=[\w+]+://)", given) if isinstance(given, str) else given:
        scheme, _, rest = url.partition("://") if "://" in url else ("", "", url)
        before, at, after = rest.rpartition("@")
        if "?" in before:  # The @ is in a query, or a ? in a password. There is no telling which.
            after = ""
        address, question, _ = after.partition("?")
        shown.append(
            f"{scheme and scheme + '://'}{at and HIDDEN + at}{address}{question and question + HIDDEN}"
        )
    return ", ".join(shown)
