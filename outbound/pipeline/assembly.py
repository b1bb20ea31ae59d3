"""Puts the stages in order around the wire, and sends calls through them."""

import time
from functools import cache, partial

from asgiref.sync import iscoroutinefunction
from django.utils.module_loading import import_string
from requests import PreparedRequest, Response

from outbound import causes
from outbound.config import Policy
from outbound.errors import UpstreamError
from outbound.pipeline.call import AsyncSend, Call, Options, Stage
from outbound.pipeline.progress import Progress
from outbound.stages.adaptive_limit import adaptive_limit
from outbound.stages.breaker import breaker
from outbound.stages.fallback import fallback
from outbound.stages.hedge import hedge
from outbound.stages.limit import limit
from outbound.stages.oauth2 import oauth2
from outbound.stages.rate import rate
from outbound.stages.retry import retry
from outbound.stages.synchronous import synchronous
from outbound.stages.timeouts import attempt_timeout, total_timeout
from outbound.upstream.client import Client
from outbound.upstream.origins import origin_of
from outbound.wire.attempt import attempt
from seawall import Cancelled
from seawall.cancellation.io_modes import IOMode
from seawall.cancellation.scopes import current
from seawall.errors import ConfigError

BUILT_IN: dict[str, Stage] = {
    stage.__name__: stage
    for stage in (
        limit,
        total_timeout,
        retry,
        hedge,
        oauth2,
        fallback,
        breaker,
        rate,
        adaptive_limit,
        attempt_timeout,
    )
}
MAX_EARLIER_SHOWN = 5


async def send(
    client: Client,
    policy: Policy,
    request: PreparedRequest,
    options: Options,
    io: IOMode,
    progress: Progress | None = None,
) -> Response:
    """Make one call. Sessions, transports and the relay all come through here."""
    progress = progress or Progress(time.monotonic())
    progress.phase = causes.Phase.QUEUE
    try:
        origin, addresses = origin_of(str(request.url)), client.addresses
        address = addresses.first_for(origin) if addresses else None
        call = Call(request, client, policy, options, io, origin, progress, current.get(), address)
        return await assemble(client.stages)(call)
    except (Exception, Cancelled) as error:
        error.may_have_reached = progress.sent  # type: ignore[union-attr]
        error.status_received = progress.status  # type: ignore[union-attr]
        if isinstance(error, UpstreamError):
            error.request = request
            _add_earlier_causes(error, progress.causes)
        raise


@cache
def assemble(names: tuple[str, ...]) -> AsyncSend:
    """The first name is the outermost stage."""
    rest: AsyncSend = attempt
    for name in reversed(names):
        rest = _around(BUILT_IN.get(name) or _custom(name), rest)
    return rest


def needs_thread(name: str) -> bool:
    """Whether this stage is a plain function, which an event loop cannot run."""
    stage = BUILT_IN.get(name) or import_string(name)
    return not (iscoroutinefunction(stage) or iscoroutinefunction(type(stage).__call__))


def _around(stage: Stage, rest: AsyncSend) -> AsyncSend:
    return lambda call: stage(call, rest)


def _custom(path: str) -> Stage:
    try:
        stage = import_string(path)
    except ImportError as error:
        raise ConfigError(f"Cannot import the pipeline stage {path}: {error}") from error
    if not callable(stage):
        raise ConfigError(f"The pipeline stage {path} is not a function of (call, send).")
    return partial(synchronous, stage) if needs_thread(path) else stage


def _add_earlier_causes(error: UpstreamError, found: list[str]) -> None:
    """The first failure is often the one that explains the rest, such as the one that opened the circuit."""
    error.earlier_causes = tuple(found[:-1] if found[-1:] == [error.cause] else found)
    if error.earlier_causes and error.args:
        distinct = list(dict.fromkeys(error.earlier_causes))[:MAX_EARLIER_SHOWN]
        error.args = (f"{error.args[0]} Earlier attempts: {'; '.join(map(causes.describe, distinct))}.",)
