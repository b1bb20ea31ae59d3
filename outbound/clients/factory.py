from functools import cache
from typing import Any, Unpack

import requests
from requests.adapters import HTTPAdapter

from outbound.clients.adapters import Adapter
from outbound.clients.policy_overrides import Overrides
from outbound.clients.sessions import Session
from outbound.clients.transports import AsyncTransport, Transport
from outbound.upstream.client import clients, policy_of


def session(name: str | None = None, **overrides: Unpack[Overrides]) -> requests.Session:
    """A Session for the upstream `name`, or for absolute URLs under the default policy.

    It is cheap to make and needs no closing: pools, limits and breakers belong to the process.
    """
    addresses = clients().get(name).addresses
    base_url = addresses.base if addresses else None
    return Session(base_url, adapter(name, **overrides) if overrides else _plain_adapter(name))


def adapter(name: str | None = None, **overrides: Unpack[Overrides]) -> HTTPAdapter:
    """The same protection as an adapter, to mount on the Session of an SDK."""
    made = Adapter(name, overrides)
    made.overridden.apply_to(policy_of(name))  # A mistake is reported here, not at the first call.
    return made


def transport(name: str | None = None, **overrides: Unpack[Overrides]) -> Any:
    """The same protection as the `transport` of an `httpx.Client` or an `httpx2.Client`."""
    return Transport(name, overrides)


def async_transport(name: str | None = None, **overrides: Unpack[Overrides]) -> Any:
    """The same protection as the `transport` of an `httpx.AsyncClient` or an `httpx2.AsyncClient`."""
    return AsyncTransport(name, overrides)


@cache
def _plain_adapter(name: str | None) -> HTTPAdapter:
    return Adapter(name, {})
