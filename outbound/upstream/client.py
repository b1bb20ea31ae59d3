"""What all of a process's calls to one upstream share."""

import threading
from functools import lru_cache
from typing import Any

from requests.utils import get_environ_proxies, select_proxy

from outbound.config import Policy, UpstreamConfig, config
from outbound.errors import UnknownUpstream
from outbound.pipeline.retry_policy import RetryBudget
from outbound.upstream.addresses import Addresses
from outbound.upstream.redaction import Secrets, hide_urls_from_urllib3_logs
from outbound.wire.pools import Pools
from seawall.limits.adaptive_semaphore import AdaptiveSemaphore
from seawall.limits.rates import Rate
from seawall.limits.semaphore import Semaphore
from seawall.limits.shared_rates import SharedRate
from seawall.limits.surges import Subject
from seawall.processes.state import per_process

# What events call the policy for absolute URLs. No upstream can have this name.
DEFAULT = "(default)"
MAX_RATE_MARGIN = 1.0
MAX_POOL_SETS = 16


class Client:
    def __init__(self, name: str, policy: Policy, table: str) -> None:
        self.name = name
        self.policy = policy
        self.stages = policy.stages
        self.table = table  # Where its settings are, for messages.
        self.upstream = policy if isinstance(policy, UpstreamConfig) else None
        self.addresses: Addresses | None = None
        self.secrets: Secrets | None = None
        self.headers: dict[str, str] = {}
        self.rate: SharedRate | None = None
        self.adaptive_permits: AdaptiveSemaphore | None = None
        if upstream := self.upstream:
            if (server := config().server).adaptive_limits:
                self.adaptive_permits = AdaptiveSemaphore(Subject("upstream", name), server.queue)
            self.addresses = Addresses(name, upstream)
            self.headers = {name: value.get_secret_value() for name, value in upstream.headers.items()}
            self.secrets = Secrets(self.addresses, self.headers)
            if not self.addresses.are_plain:
                hide_urls_from_urllib3_logs()
            if upstream.rate or upstream.share_retry_after:
                self.rate = SharedRate(f"outbound:rate:1:{name}", _with_margin(upstream.rate))
        self.permits = Semaphore(policy.max_concurrency, policy.max_queue) if policy.max_concurrency else None
        self.retry_budget = RetryBudget()
        # Reading the environment costs more than the rest of a call, so it is read once for each origin.
        self.proxies_for = lru_cache(maxsize=256)(_proxies_for)
        self._pools: dict[tuple[bool, bool | str], Pools] = {}

    def pools(self, public_only: bool, proxy_verify: bool | str = True) -> Pools:
        """A connection that was opened without a check is never reused by a call that asks for one."""
        key = public_only, proxy_verify
        if (pools := self._pools.get(key)) is None:
            if len(self._pools) >= MAX_POOL_SETS:
                self._pools.clear()
            pools = self._pools.setdefault(key, Pools(self.policy, public_only, proxy_verify))
        return pools

    def close(self) -> None:
        for pools in list(self._pools.values()):
            pools.close()


class Clients:
    def __init__(self) -> None:
        self._built: dict[str | None, Client] = {}
        self._lock = threading.Lock()

    def get(self, name: str | None) -> Client:
        if name not in self._built:
            with self._lock:
                if name not in self._built:
                    table = f"upstreams.{name}" if name else "outbound"
                    self._built[name] = Client(name or DEFAULT, policy_of(name), table)
        return self._built[name]

    def close(self) -> None:
        for client in self._built.values():
            client.close()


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


def _with_margin(text: str | None) -> Rate | None:
    """Calls that leave a period apart may arrive closer together, so the period is made a little longer."""
    if text is None:
        return None
    rate = Rate.read(text)
    return Rate(rate.count, rate.period + min(rate.period / 10, MAX_RATE_MARGIN))


def _proxies_for(origin: str, no_proxy: str | None) -> dict[str, str]:
    proxies = get_environ_proxies(origin, no_proxy)
    return proxies if select_proxy(origin, proxies) else {}
