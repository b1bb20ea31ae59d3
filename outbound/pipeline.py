"""Puts the stages in order around the wire."""

from functools import cache

from django.utils.module_loading import import_string

from outbound.call import Send, Stage
from outbound.stages.breaker import breaker
from outbound.stages.hedge import hedge
from outbound.stages.limit import limit
from outbound.stages.retry import retry
from outbound.stages.timeouts import attempt_timeout, total_timeout
from outbound.wire.attempt import attempt
from seawall.errors import ConfigError

BUILT_IN: dict[str, Stage] = {
    stage.__name__: stage for stage in (limit, total_timeout, retry, hedge, breaker, attempt_timeout)
}


@cache
def assemble(names: tuple[str, ...]) -> Send:
    """The first name is the outermost stage."""
    send: Send = attempt
    for name in reversed(names):
        send = _around(BUILT_IN.get(name) or _imported(name), send)
    return send


def _around(stage: Stage, send: Send) -> Send:
    return lambda call: stage(call, send)


def _imported(path: str) -> Stage:
    try:
        stage: Stage = import_string(path)
    except ImportError as error:
        raise ConfigError(f"Cannot import the pipeline stage {path}: {error}") from error
    if not callable(stage):
        raise ConfigError(f"The pipeline stage {path} is not a function of (call, send).")
    return stage
