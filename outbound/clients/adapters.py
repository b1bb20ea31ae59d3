"""The pipeline as a requests adapter."""

import time
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from requests.exceptions import UnrewindableBodyError
from urllib3 import Timeout

from outbound.clients.policy_overrides import Overridden
from outbound.pipeline import assembly
from outbound.pipeline.call import Options
from outbound.pipeline.progress import Progress
from outbound.pipeline.retry_policy import can_resend
from outbound.upstream.client import clients
from seawall.cancellation.io_modes import SYNC

# Each redirect enters the adapter anew. Our Session sets this so that the hops count as one call.
redirected_call: ContextVar[Progress | None] = ContextVar("seawall_redirected_call", default=None)
# An SDK's Session does not set that, so a hop is recognised by the hooks of the request that it follows.
_answered: ContextVar[object] = ContextVar("seawall_answered", default=None)


class Adapter(HTTPAdapter):
    """Holds only a name and options. Pools and breakers are found for each call, so it can be forked,
    pickled and closed freely. It is an `HTTPAdapter` because SDKs check for one.
    """

    __attrs__ = [*HTTPAdapter.__attrs__, "upstream", "overrides"]

    def __init__(self, upstream: str | None, overrides: Mapping[str, Any]) -> None:
        super().__init__()
        self.upstream = upstream
        self.overrides = overrides

    @cached_property
    def overridden(self) -> Overridden:
        """Made anew after unpickling, because it refers to the policy and so to its secrets."""
        return Overridden(self.overrides)

    def send(
        self,
        request: PreparedRequest,
        stream: bool = False,
        timeout: Any = None,
        verify: bool | str = True,
        cert: Any = None,
        proxies: Mapping[str, str] | None = None,
    ) -> Response:
        client = clients().get(self.upstream)
        progress = redirected_call.get()
        if progress is None or not progress.covers(request):
            progress = Progress(time.monotonic(), sent=request.hooks is _answered.get())
        # requests would send the body again, but it has been used up.
        if progress.sent and not can_resend(request):
            raise UnrewindableBodyError("The body was asked for again, and it cannot be rewound.")
        limit = _attempt_limit(timeout)
        options = Options(
            stream, timeout=timeout, attempt_limit=limit, verify=verify, cert=cert, proxies=proxies
        )
        policy = self.overridden.apply_to(client.policy)
        response = SYNC.run(assembly.send(client, policy, request, options, SYNC, progress))
        if progress.hooks is None and (response.is_redirect or response.status_code == 401):
            _answered.set(request.hooks)
        response.connection = self
        return response


def _attempt_limit(timeout: Any) -> float | None:
    """What a call's own `timeout=` allows one attempt. A (connect, read) pair allows their sum."""
    if timeout is None:
        return None
    if isinstance(timeout, Timeout):
        timeout = timeout.total or (timeout.connect_timeout, timeout.read_timeout)
    parts = timeout if isinstance(timeout, tuple) else (timeout,)
    # A timeout that is not a positive number is passed on, for requests to refuse.
    return sum(parts) if all(isinstance(part, int | float) and part > 0 for part in parts) else None
