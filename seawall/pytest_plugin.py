"""Fixtures for testing code that uses Seawall, with no Redis or worker. None applies until it is asked for.

pytest loads this before Django is set up, and any of the apps may be absent, so they are imported late.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import pytest
from django.conf import settings
from django.test.utils import override_settings
from django.utils.module_loading import import_string

# These would call other hosts, make a test wait, or refuse a server on loopback.
_LEFT_OUT = ("fallback_urls", "oauth2", "rate", "share_retry_after", "public_only")


@pytest.fixture
def seawall_offline() -> Iterator[None]:
    """Keeps Seawall off Redis and the broker, with empty caches, closed breakers and free limits."""
    from seawall.testing import offline

    with offline():
        yield


@pytest.fixture
def seawall_upstream(seawall_offline: None) -> Iterator[Callable[..., Any]]:
    """A function that points the named upstream at a new scripted server, and returns that server.

    Retries do not pause. Keywords replace keys of the upstream's configuration.
    """
    with ExitStack() as stack:

        def replace(name: str, /, **changes: Any) -> Any:
            server = stack.enter_context(import_string("outbound.testing.Upstream")())
            whole = getattr(settings, "SEAWALL", {})
            upstreams = whole.get("upstreams", {})
            configured = upstreams.get(name, {}).items()
            own = {key: value for key, value in configured if key not in _LEFT_OUT} | {"url": server.url}
            if (retry := own.get("retry", True)) is not False:
                own["retry"] = {**(retry if isinstance(retry, Mapping) else {}), "delay": 0}
            changed = {**whole, "upstreams": {**upstreams, name: own | changes}}
            stack.enter_context(override_settings(SEAWALL=changed))
            return server

        yield replace


@pytest.fixture
def seawall_clock(seawall_offline: None, db: None) -> Any:
    """A `jobs.testing.Clock`, which brings delays, retries and schedules due."""
    return import_string("jobs.testing.Clock")()
