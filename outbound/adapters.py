"""The pipeline as a requests adapter."""

import time
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from requests.exceptions import UnrewindableBodyError

from outbound.call import Call
from outbound.clients import clients
from outbound.errors import UpstreamError
from outbound.origins import origin_of
from outbound.pipeline import assemble
from outbound.policy_overrides import overridden
from outbound.progress import Progress
from outbound.retry_policy import can_resend
from seawall import Cancelled
from seawall.cancellation.scopes import current
from seawall.config.upstreams import Policy

# Each redirect enters the adapter anew. Our Session sets this so that the hops count as one call.
redirected_call: ContextVar[Progress | None] = ContextVar("seawall_redirected_call", default=None)
# An SDK's Session does not. These are the hooks of its latest request that was redirected or challenged.
_answered: ContextVar[object] = ContextVar("seawall_answered", default=None)


class Adapter(HTTPAdapter):
    """Holds only a name and options. Pools and breakers are found for each call, so it can be forked,
    pickled and closed freely. It is an `HTTPAdapter` because SDKs check for one.
    """

    __attrs__ = [*HTTPAdapter.__attrs__, "upstream", "overrides"]
    _applied: tuple[Policy, Policy] | None = None

    def __init__(self, upstream: str | None, overrides: Mapping[str, Any]) -> None:
        super().__init__()
        self.upstream = upstream
        self.overrides = overrides

    def apply_to(self, configured: Policy) -> Policy:
        """`configured` with this adapter's overrides, which are checked once and not for each call."""
        applied = self._applied
        if applied is None or applied[0] is not configured:
            applied = self._applied = configured, overridden(configured, self.overrides)
        return applied[1]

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
        policy = self.apply_to(client.policy)
        try:
            if progress.sent and not can_resend(request):  # requests would send what is left of it: nothing.
                raise UnrewindableBodyError("The body was asked for again, and it cannot be rewound.")
            origin, caller = origin_of(str(request.url)), current.get()
            response = assemble(client.policy.pipeline)(
                Call(
                    request, client, policy, origin, progress, caller, stream, timeout, verify, cert, proxies
                )
            )
        except (Exception, Cancelled) as error:
            error.may_have_reached = progress.sent  # type: ignore[union-attr]
            if isinstance(error, UpstreamError):
                error.request = request
            raise
        if progress.hooks is None and (response.is_redirect or response.status_code == 401):
            _answered.set(request.hooks)
        response.connection = self
        return response
