"""One client's connection pools, direct and through proxies."""

import re
import threading
from functools import lru_cache, partial
from typing import Any

from requests import PreparedRequest
from requests.adapters import HTTPAdapter
from requests.exceptions import InvalidProxyURL, InvalidURL
from urllib3.exceptions import LocationValueError
from urllib3.util import parse_url

from outbound.config import Policy
from outbound.upstream.origins import origin_of
from outbound.wire.connections import Pool, TLSPool
from outbound.wire.response import BoundedResponse
from outbound.wire.tls import new_context

MAX_ORIGINS = 64
MAX_IDLE_CONNECTIONS = 1000

_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


class Pools(HTTPAdapter):
    def __init__(self, policy: Policy, public_only: bool, proxy_verify: bool | str) -> None:
        self._proxy_verify = proxy_verify  # requests keeps one manager for each proxy, whatever `verify` is.
        self._classes = {
            scheme: partial(pool, policy=policy, public_only=public_only)
            for scheme, pool in (("http", Pool), ("https", TLSPool))
        }
        self._lock = threading.Lock()
        # urllib3 changes the context that it is given, so each combination of options has its own.
        self._context = lru_cache(maxsize=16)(partial(new_context, policy.tls))
        self._direct_pool = lru_cache(maxsize=MAX_ORIGINS)(self._find_direct_pool)
        idle = min(policy.max_concurrency or MAX_IDLE_CONNECTIONS, MAX_IDLE_CONNECTIONS)
        super().__init__(pool_connections=MAX_ORIGINS, pool_maxsize=idle)
        self.poolmanager.pool_classes_by_scheme = self._classes

    def close(self) -> None:
        self._direct_pool.cache_clear()
        super().close()

    def proxy_manager_for(self, proxy: str, **proxy_kwargs: Any) -> Any:
        if proxy.lower().startswith("socks"):
            raise InvalidProxyURL("Timeouts cannot be kept through a SOCKS proxy. Use an HTTP proxy.")
        with self._lock:
            if proxy.lower().startswith("https:"):
                proxy_kwargs["proxy_ssl_context"] = self._context(self._proxy_verify, False)
            manager = super().proxy_manager_for(proxy, **proxy_kwargs)
            manager.pool_classes_by_scheme = self._classes
            return manager

    def get_connection_with_tls_context(
        self, request: PreparedRequest, verify: Any, proxies: Any = None, cert: Any = None
    ) -> Any:
        if proxies:
            return super().get_connection_with_tls_context(request, verify, proxies, cert)
        return self._direct_pool(origin_of(str(request.url)), verify, _hashable(cert))

    def request_url(self, request: PreparedRequest, proxies: Any) -> str:
        url = super().request_url(request, proxies) if proxies else request.path_url
        # Given one lone "%", urllib3 would encode every escape beside it a second time.
        return _LONE_PERCENT.sub("%25", url) if "%" in url else url

    def build_connection_pool_key_attributes(
        self, request: PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        host, options = self._pool_key(origin_of(str(request.url)), verify, _hashable(cert))
        if options:
            return host, options
        # Only a proxied request comes here. One for an http URL may still go to an HTTPS proxy, for which
        # urllib3 before 2.8 uses the pool's context, and not `proxy_ssl_context`.
        with self._lock:
            context = self._context(self._proxy_verify, False)
        return host, {"ssl_context": context, "cert_reqs": context.verify_mode}

    def _pool_key(self, origin: str, verify: Any, cert: Any) -> Any:
        url = parse_url(origin)  # From the very origin that decided whether the secrets go along.
        host = {"scheme": url.scheme, "host": url.host, "port": url.port}
        if url.scheme != "https":
            return host, {}
        with self._lock:
            context = self._context(verify, cert)
        return host, {"ssl_context": context, "cert_reqs": context.verify_mode}

    def _find_direct_pool(self, origin: str, verify: Any, cert: Any) -> Any:
        host, options = self._pool_key(origin, verify, cert)
        try:
            return self.poolmanager.connection_from_host(**host, pool_kwargs=options)
        except LocationValueError:
            raise InvalidURL("The URL has no host.") from None

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """The pool's context already holds the certificates."""

    def build_response(self, req: PreparedRequest, resp: Any) -> BoundedResponse:
        return BoundedResponse.of(req, resp)


def _hashable(cert: Any) -> Any:
    return tuple(cert) if isinstance(cert, list) else cert
