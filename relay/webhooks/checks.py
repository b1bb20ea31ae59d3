"""A job that the configuration names must exist, and must take the id that it is given."""

from typing import Any

from django.core import checks
from django.urls import NoReverseMatch, reverse

from jobs import control
from relay.config import config


def webhooks_can_be_handled(**_: Any) -> list[checks.CheckMessage]:
    settings = config().webhooks
    named = {f"webhooks.sources.{name}.job": source.job for name, source in settings.sources.items()}
    found: list[checks.CheckMessage] = [
        checks.Error(f"{key}: {why}", id="seawall_relay.E010")
        for key, job in (named | {"webhooks.endpoints.job": settings.endpoints.job}).items()
        if job and (why := control.why_not_for_each(job))
    ]
    try:
        if settings.sources:
            reverse("seawall_webhooks:receive", kwargs={"name": "any"})
    except NoReverseMatch:
        hint = 'Add path("webhooks/", include("relay.webhooks.urls")) to the URLs.'
        found.append(checks.Warning("No URL receives `webhooks.sources`.", hint, id="seawall_relay.W010"))
    return found
