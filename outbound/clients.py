"""What all of a process's calls to one upstream share."""

import threading
from functools import lru_cache
from typing import Any

from requests.models import PreparedRequest
from requests.utils import get_environ_proxies, select_proxy

from outbound.errors import UnknownUpstream
from outbound.origins import origin_of
from outbound.retry_policy import RetryBudget
from outbound.wire.pools import Pools
from seawall.config import config
from seawall.config.upstreams import Policy, UpstreamConfig
from seawall.limits.semaphore import Semaphore
from seawall.processes.state import per_process

# What events call the policy for absolute URLs. No upstream can have this name.
DEFAULT = "(default)"


class Client:
    def __init__(self, name: str, policy: Policy) -> None:
        self.name = name
        self.policy = policy
        self.origin: str | None = None
        self.headers: dict[str, str] = {}
        if isinstance(policy, UpstreamConfig):
            base = PreparedRequest()
            base.prepare_url(policy.url, None)  # Spelled as every request's URL will be.
            self.origin = origin_of(str(base.url))
            self.headers = {name: value.get_secret_value() for name, value in policy.headers.items()}
        self.permits = Semaphore(policy.max_concurrency, policy.max_queue) if policy.max_concurrency else None
        self.retry_budget = RetryBudget()
        self.pools = Pools(policy)
        # Reading the environment costs more than the rest of a call, so it is read once for each origin.
        self.proxies_for = lru_cache(maxsize=256)(_proxies_for)


class Clients:
    def __init__(self) -> None:
        self._built: dict[str | None, Client] = {}
        self._lock = threading.Lock()

    def get(self, name: str | None) -> Client:
        if name not in self._built:
            with self._lock:
                if name not in self._built:
                    self._built[name] = Client(name or DEFAULT, policy_of(name))
        return self._built[name]

    def close(self) -> None:
        for client in self._built.values():
            client.pools.close()


clients = per_process(Clients)


def policy_of(name: Any) -> Policy:
    settings = config()
    if name is None:
        return settings.outbound
    if name not in settings.upstreams:
        known = ", ".join(sorted(settings.upstreams))
        hint = f"The known ones are {known}." if known else "None is configured."
        raise UnknownUpstream(f"There is no upstream named {name!r:.80}. {hint}")
    return settings.upstreams[name]


def _proxies_for(origin: str) -> dict[str, str]:
    proxies = get_environ_proxies(origin)
    return proxies if select_proxy(origin, proxies) else {}
