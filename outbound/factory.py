from functools import cache
from typing import Unpack

import requests
from requests.adapters import HTTPAdapter

from outbound.adapters import Adapter
from outbound.clients import policy_of
from outbound.policy_overrides import Overrides
from outbound.sessions import Session
from seawall.config.upstreams import UpstreamConfig


def session(name: str | None = None, **overrides: Unpack[Overrides]) -> requests.Session:
    """A Session for the upstream `name`, or for absolute URLs under the default policy.

    It is cheap to make and needs no closing: pools, limits and breakers belong to the process.
    """
    policy = policy_of(name)
    base_url = policy.url if isinstance(policy, UpstreamConfig) else None
    return Session(base_url, adapter(name, **overrides) if overrides else _plain_adapter(name))


def adapter(name: str | None = None, **overrides: Unpack[Overrides]) -> HTTPAdapter:
    """The same protection as an adapter, to mount on the Session of an SDK."""
    made = Adapter(name, overrides)
    made.apply_to(policy_of(name))  # A mistake is reported here, not at the first call.
    return made


@cache
def _plain_adapter(name: str | None) -> HTTPAdapter:
    return Adapter(name, {})
