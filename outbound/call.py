"""One request on its way through the pipeline."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from requests import PreparedRequest, Response

from outbound.clients import Client
from outbound.progress import Progress
from seawall.cancellation.scopes import Scope
from seawall.config.upstreams import Policy


@dataclass(slots=True)
class Call:
    request: PreparedRequest
    client: Client
    policy: Policy  # The client's, with this call's overrides.
    origin: str
    progress: Progress
    caller: Scope | None  # The cancellation around the call, without the call's own timeouts.
    stream: bool
    timeout: Any
    verify: bool | str
    cert: Any
    proxies: Any
    attempt: int = 1
    total: Scope | None = None

    @property
    def at_home(self) -> bool:
        """Whether the request goes to the upstream itself, and not to where it linked or redirected."""
        return self.origin == self.client.origin

    @property
    def target(self) -> str:
        return self.client.name if self.at_home else self.origin

    @property
    def caller_stopped(self) -> bool:
        return self.caller is not None and self.caller.reason is not None


Send: TypeAlias = Callable[[Call], Response]
Stage: TypeAlias = Callable[[Call, Send], Response]
