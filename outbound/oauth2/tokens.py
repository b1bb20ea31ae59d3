"""The token that all processes of a site use for one client, since a provider may keep only one alive.

A call takes the token from its process's memory. Only when that one is missing, old or rejected does the
process lock the shared entry, where it finds a newer token or fetches one.
"""

import json
import math
import secrets
import threading
import time
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from outbound import events
from outbound.errors import TokenThrottled, TokenUnavailable
from outbound.oauth2 import store
from outbound.oauth2.endpoint import Endpoint
from outbound.operating import outcomes
from outbound.upstream.client import Client
from seawall.cancellation.io_modes import IOMode
from seawall.processes.state import per_process, start_thread

RENEW_BEFORE = 60.0
EXPIRY_MARGIN = 5.0
# After a failed fetch, or one that replaced a rejected token, the next fetch waits this long.
FETCH_PAUSE = 1.0


@dataclass(frozen=True, eq=False)
class Token:
    value: str = field(repr=False)
    serial: str  # It tells two fetches apart, since a provider may issue the same value again.
    issued_at: float
    renew_at: float
    expires_at: float


@dataclass(frozen=True)
class Failure:
    message: str
    transient: bool
    failed_at: float
    retry_at: float  # The endpoint's `Retry-After`. Without one, it is `failed_at`.

    def error(self, now: float) -> TokenUnavailable:
        if self.retry_at > now:
            return TokenThrottled(self.message, retry_after=self.retry_at - now)
        return TokenUnavailable(self.message, transient=self.transient)


@dataclass(frozen=True)
class State:
    """What the latest fetches have left. Times are monotonic in memory, and Unix times in the store."""

    token: Token | None = None
    failure: Failure | None = None  # Of the latest fetch.
    next_fetch_at: float = -math.inf

    def encode(self, offset: float) -> bytes:
        return json.dumps(_shifted(asdict(self), offset)).encode()

    @classmethod
    def decode(cls, stored: bytes, offset: float) -> Self:
        found = _shifted(json.loads(stored), -offset)
        token, failure = found["token"], found["failure"]
        return cls(token and Token(**token), failure and Failure(**failure), found["next_fetch_at"])


class TokenSource:
    """One renewal serves all who wait. It runs on its own thread, so no caller's deadline can end it."""

    def __init__(self, client: Client) -> None:
        assert client.secrets is not None
        self._name, self._secrets, self._endpoint = client.name, client.secrets, Endpoint(client)
        self._state = State()
        self._rejected = ""  # A serial.
        self._renewal: Future[State] | None = None
        self._lock = threading.Lock()

    async def get(self, io: IOMode, *, patient: bool = False) -> Token:
        """A `patient` caller waits for a renewal that is due, because that may revoke the present token."""
        now = time.monotonic()
        if (token := self._usable(self._state, now)) and now < token.renew_at:
            return token
        with self._lock:
            state = self._state
            token = self._usable(state, now)
            if token and (now < token.renew_at or (state.failure and now < state.next_fetch_at)):
                return token
            if state.failure and now < state.failure.retry_at:
                raise state.failure.error(now)
            if (renewal := self._renewal) is None:
                renewal = Future()
                start_thread("oauth2", lambda: self._renew(renewal, asked_at=now))
                self._renewal = renewal
        if token and not patient:
            return token
        await io.wait(renewal)
        state, now = renewal.result(), time.monotonic()
        if state.failure and not self._usable(state, now):
            raise state.failure.error(now)  # Each caller gets its own.
        assert state.token is not None
        return state.token

    def reject(self, token: Token) -> float:
        """Stop using a token that the upstream has answered with 401. Returns the present time."""
        with self._lock:
            if self._state.token and self._state.token.serial == token.serial:
                self._rejected = token.serial
        return time.monotonic()

    def _usable(self, state: State, now: float) -> Token | None:
        token = state.token
        return token if token and now < token.expires_at and token.serial != self._rejected else None

    def _renew(self, renewal: Future[State], asked_at: float) -> None:
        try:
            state = self._renewed_for_all(asked_at)
        except BaseException as error:
            with self._lock:  # The caller that started this thread may not have noted the renewal yet.
                self._renewal = None
            renewal.set_exception(error)
            return
        if state.token:
            self._secrets.add_token(state.token.value)
        with self._lock:
            self._state, self._renewal = state, None
        renewal.set_result(state)

    def _renewed_for_all(self, asked_at: float) -> State:
        """If the store fails, this process goes on alone. The first 401 afterwards makes it look again."""
        outcome: Future[State] = Future()

        def change(stored: bytes | None, shared_time: float) -> bytes | None:
            offset = shared_time - time.monotonic()
            old = State.decode(stored, offset) if stored else self._state
            try:
                outcome.set_result(new := self._renewed(old, asked_at))
            except Exception as error:  # Such as an unreadable certificate, which is not the store's fault.
                outcome.set_exception(error)
                return None
            return None if stored and new is old else new.encode(offset)

        try:
            store.update(self._endpoint.identity, change)
        except Exception as error:  # Test runners that forbid the database raise errors of their own.
            events.token_unshared(upstream=self._name, why=store.explain(error))
        return outcome.result() if outcome.done() else self._renewed(self._state, asked_at)

    def _renewed(self, state: State, asked_at: float) -> State:
        now, failure = time.monotonic(), state.failure
        if (token := self._usable(state, now)) and now < token.renew_at:
            return state
        if failure and (failure.failed_at >= asked_at or now < failure.retry_at):
            return state  # Another process has asked while this one waited, or was told not to ask yet.
        time.sleep(min(FETCH_PAUSE, max(0, state.next_fetch_at - now)))
        started = time.monotonic()
        try:
            grant = self._endpoint.fetch()
        except TokenUnavailable as error:
            outcomes.failed(self._name, error.cause, str(error))
            now, asked = time.monotonic(), error.retry_after if isinstance(error, TokenThrottled) else 0
            failure = Failure(str(error), error.transient, now, now + asked)
            return replace(state, failure=failure, next_fetch_at=now + max(asked, FETCH_PAUSE))
        now, ends = time.monotonic(), started + grant.lifetime
        renew_at = ends - min(RENEW_BEFORE, grant.lifetime / 2)
        expires_at = ends - min(EXPIRY_MARGIN, grant.lifetime / 10)
        # An upstream that rejects every token must not cause a fetch for each call.
        pause = FETCH_PAUSE if state.token and state.token.serial == self._rejected else 0
        return State(Token(grant.value, secrets.token_hex(8), now, renew_at, expires_at), None, now + pause)


_sources: per_process[dict[Client, TokenSource]] = per_process(dict)


def token_source(client: Client) -> TokenSource:
    sources = _sources()
    return sources.get(client) or sources.setdefault(client, TokenSource(client))


def _shifted(fields: dict[str, Any], offset: float) -> dict[str, Any]:
    """Move each time to another clock."""
    return {
        name: _shifted(it, offset) if isinstance(it, dict) else it + offset if name.endswith("_at") else it
        for name, it in fields.items()
    }
