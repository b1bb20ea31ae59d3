"""Each upstream's latest failure and latest success, which operators see. A thread copies them to Redis."""

import atexit
import json
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from outbound import causes, events
from outbound.pipeline.call import Call
from seawall.processes.state import per_process, start_thread
from seawall.redis import RedisDown, Script, redis_client

FLUSH_PAUSE = 0.25
KEEP = 30 * 86400

# Each field is a time and a text. Processes flush in any order, so only a later time replaces one.
_SAVE = Script(f"""
for i = 1, #ARGV, 3 do
    if tonumber(redis.call('HGET', KEYS[1], ARGV[i] .. '_at') or 0) < tonumber(ARGV[i + 1]) then
        redis.call('HSET', KEYS[1], ARGV[i] .. '_at', ARGV[i + 1], ARGV[i], ARGV[i + 2])
    end
end
redis.call('EXPIRE', KEYS[1], {KEEP})
""")


class Failure(NamedTuple):
    at: float  # Unix time.
    cause: str
    message: str


class Latest(NamedTuple):
    failure: Failure | None
    success_at: float | None
    streak: int = 0  # The successes in a row of the process that saw the latest one.

    @property
    def failing(self) -> bool:
        return self.failure is not None and self.failure.at > (self.success_at or 0)


class _Recorder:
    def __init__(self) -> None:
        self.failures: dict[str, Failure] = {}
        self.successes: dict[str, float] = {}
        self.streaks: dict[str, int] = {}
        self._unsaved: set[str] = set()
        self._woken = threading.Event()
        self._closed = threading.Event()
        if redis_client().client is not None:
            start_thread("outcomes", self._run)

    def changed(self, upstream: str) -> None:
        if upstream not in self._unsaved:
            self._unsaved.add(upstream)
            self._woken.set()

    def flush(self) -> None:
        for upstream in list(self._unsaved):
            self._unsaved.discard(upstream)
            arguments: list[str | float] = []
            if failure := self.failures.get(upstream):
                arguments += ["failure", failure.at, json.dumps(failure[1:])]
            if success_at := self.successes.get(upstream):
                arguments += ["success", success_at, self.streaks.get(upstream, 0)]
            try:
                redis_client().run(_SAVE, [key_of(upstream)], arguments)
            except RedisDown:
                self.changed(upstream)

    def close(self) -> None:
        self._closed.set()
        self._woken.set()

    def _run(self) -> None:
        while self._woken.wait() and not self._closed.is_set():
            self._woken.clear()
            self.flush()
            self._closed.wait(FLUSH_PAUSE)


_recorder = per_process(_Recorder)


def succeeded(upstream: str) -> None:
    recorder = _recorder()
    recorder.successes[upstream] = time.time()
    recorder.streaks[upstream] = recorder.streaks.get(upstream, 0) + 1
    recorder.changed(upstream)


def failed(upstream: str, cause: str, message: str) -> None:
    recorder = _recorder()
    recorder.failures[upstream] = Failure(time.time(), cause, message)
    recorder.streaks[upstream] = 0
    recorder.changed(upstream)


def report(call: Call, cause: str, message: str = "") -> None:
    """Count a failed attempt, and keep it as its upstream's latest."""
    events.failed(upstream=call.client.name, cause=cause)
    if call.at_home:
        failed(
            call.client.name, cause, message or f"The call to {call.target} failed: {causes.describe(cause)}."
        )


def latest(upstream: str, *, ask_redis: bool = True) -> Latest:
    """What any process saw last. Without Redis, it is what this one saw."""
    own = _recorder.value
    failures = [own.failures.get(upstream)] if own else []
    successes = [(own.successes.get(upstream, 0), own.streaks.get(upstream, 0)) if own else (0, 0)]
    if ask_redis:
        with suppress(RedisDown):
            fields = ("failure_at", "failure", "success_at", "success")
            failed_at, text, success_at, run = redis_client().call(
                lambda redis: redis.hmget(key_of(upstream), fields)
            )
            failures.append(Failure(float(failed_at), *json.loads(text)) if failed_at and text else None)
            successes.append((float(success_at or 0), int(run or 0)))
    at, streak = max(successes)
    return Latest(max(filter(None, failures), default=None), at or None, streak)


def key_of(upstream: str) -> str:
    return f"{redis_client().prefix}outbound:outcomes:1:{upstream}"


@atexit.register
def _flush() -> None:
    if _recorder.value is not None:
        _recorder.value.flush()
