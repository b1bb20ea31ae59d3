"""One request on its way through the pipeline."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from requests import PreparedRequest, Response

from outbound.config import Policy
from outbound.errors import UpstreamError
from outbound.pipeline.progress import Progress
from outbound.pipeline.retry_policy import SAFE_METHODS
from outbound.upstream.addresses import Address
from outbound.upstream.client import Client
from seawall.cancellation.io_modes import IOMode
from seawall.cancellation.scopes import Scope


@dataclass(slots=True)
class Options:
    """What the caller chose for one call, apart from its policy."""

    stream: bool = False  # Return once the headers have arrived.
    load_small: bool = False  # With `stream`, still read a body that is known to be small.
    # On the event loop, it is awaited with the size so far after each part of a body, and so can pause that.
    on_body: Callable[[int], Awaitable[None]] | None = None
    # It is called just before each write of the request, in every attempt, and must not block. If it raises,
    # the request is left incomplete and the call raises that error.
    before_send: Callable[[], object] | None = None
    decode: bool = True  # Undo the body's Content-Encoding.
    must_decode: bool = False  # Refuse a compressed body that cannot be decoded within the size limit.
    timeout: Any = None  # For single socket operations, as requests takes it.
    attempt_limit: float | None = None  # The caller's own wall-clock limit on each attempt.
    idle_timeout: float | None = None  # For a streamed body, in place of the total timeout.
    max_rate_wait: float | None = None
    is_read: bool = False  # The request changes nothing, whatever its method.
    fall_back: bool = True
    adapts: bool = True  # The upstream's automatic concurrency limit applies.
    count_errors: bool = True  # An error status counts towards opening the circuit.
    # Gives the class that the caller's library raises for a failure, if that library is not requests.
    exception_for: Callable[[Response | UpstreamError], type[Exception]] | None = None
    verify: bool | str = True
    cert: Any = None
    proxies: Any = None


@dataclass(slots=True)
class Call:
    request: PreparedRequest
    client: Client
    policy: Policy  # The client's, with this call's overrides.
    options: Options
    io: IOMode
    origin: str
    progress: Progress
    caller: Scope | None  # The cancellation around the call, without the call's own timeouts.
    address: Address | None  # None if the request goes to another host.
    attempt: int = 1
    token: str | None = None
    total: Scope | None = None
    attempt_scope: Scope | None = None
    veto: BaseException | None = None  # What stopped a write of the latest attempt.

    @property
    def at_home(self) -> bool:
        """Whether the request goes to the upstream itself, and not to where it linked or redirected."""
        return self.address is not None

    @property
    def target(self) -> str:
        return self.address.circuit if self.address else self.origin

    @property
    def is_read(self) -> bool:
        return self.options.is_read or self.request.method in SAFE_METHODS

    @property
    def caller_stopped(self) -> bool:
        return self.caller is not None and self.caller.reason is not None

    def setting(self, name: str) -> str:
        """What to call a setting in a message."""
        overridden = getattr(self.policy, name) != getattr(self.client.policy, name)
        return f"the caller's {name}" if overridden else f"{self.client.table}.{name}"


Send: TypeAlias = Callable[[Call], Response]
AsyncSend: TypeAlias = Callable[[Call], Awaitable[Response]]
Stage: TypeAlias = Callable[[Call, AsyncSend], Awaitable[Response]]
