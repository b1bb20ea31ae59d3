"""One upstream's breaker in one process."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pybreaker

from outbound import events
from outbound.breaker import shared
from outbound.breaker.shared import Action, View
from outbound.breaker.window import BUCKETS, Counts, Window
from outbound.config import BreakerConfig
from outbound.errors import CircuitOpen
from seawall.redis import RedisDown

# While another process probes, ask this often whether it still does.
ASK_AGAIN_AFTER = 0.25


class Ticket(NamedTuple):
    generation: int
    probe: bool = False


UNCOUNTED = Ticket(generation=-1)


class _Failure(Exception):
    """Stands for a failed attempt inside `pybreaker.call`."""


def _replay(failed: bool) -> None:
    if failed:
        raise _Failure


class _RatioStorage(pybreaker.CircuitMemoryStorage):
    """pybreaker counts consecutive failures. This reports one failure only once the ratio is met."""

    def __init__(self, tripped: Callable[[], bool]) -> None:
        super().__init__(pybreaker.STATE_CLOSED)
        self._tripped = tripped

    @property
    def counter(self) -> int:
        return int(self._tripped())


class Circuit(pybreaker.CircuitBreakerListener):
    """Admit an attempt, make it outside any lock, then report how it went.

    It works alone. `sync`, which a background thread calls after each `wake`, joins it to the others.
    """

    def __init__(
        self,
        upstream: str,
        name: str,
        config: BreakerConfig,
        wake: Callable[["Circuit"], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.upstream = upstream
        self.name = name
        self.config = config
        self._wake = wake
        self._clock = clock
        self._lock = threading.RLock()
        self._window = Window(config.window)
        self._generation = 0  # The state has changed since this attempt began, so its outcome is out of date.
        self._open_until = 0.0
        self._probing = False
        self._epoch = b""
        self._unsent = self._others = Counts()
        self._others_until = 0.0
        self._unsent_change: Action | None = None
        self._breaker = pybreaker.CircuitBreaker(
            fail_max=1,
            state_storage=_RatioStorage(self._tripped),
            listeners=[self],
            throw_new_error_on_trip=False,
            name=name,
        )

    @property
    def state(self) -> str:
        return self._breaker.current_state

    @property
    def refusing(self) -> bool:
        """Whether it would refuse an attempt now, even as the probe."""
        with self._lock:
            return self.state != pybreaker.STATE_CLOSED and (
                self._probing or self._clock() < self._open_until
            )

    @property
    def has_successes(self) -> bool:
        """Whether any attempt in the window is known to have succeeded."""
        with self._lock:
            counts = self._counts()
            return counts.calls > counts.failures

    def admit_if_closed(self) -> Ticket | None:
        """`admit` without Redis. None means that the attempt may be the probe, so `admit` must decide."""
        with self._lock:
            if self.state == pybreaker.STATE_CLOSED:
                return Ticket(self._generation)
            if self.refusing:
                raise self._refusal()
            return None

    def admit(self, probe_for: float) -> Ticket:
        """Raises `CircuitOpen`. Only the attempt that may be the probe asks Redis."""
        with self._lock:
            if ticket := self.admit_if_closed():
                return ticket
            self._probing = True
            generation, known = self._generation, self._epoch
        view: View | None = None
        try:
            view = shared.exchange(self.name, self.config, Action.PROBE, known, lease=probe_for + 1)
        except RedisDown:
            pass  # Then each process probes for itself.
        except BaseException:
            with self._lock:
                if generation == self._generation:
                    self._probing = False
            raise
        with self._lock:
            if generation == self._generation:
                self._probing = False
                if view is None or view.granted:
                    if self.state == pybreaker.STATE_OPEN:
                        self._breaker.half_open()
                    self._probing = True
                    return Ticket(self._generation, probe=True)
                self._open_until = self._clock() + min(view.wait, ASK_AGAIN_AFTER)
                self._adopt(view)
            if self.state != pybreaker.STATE_CLOSED:
                raise self._refusal()
            return Ticket(self._generation)

    def report(self, ticket: Ticket, failed: bool | None) -> None:
        with self._lock:
            if ticket.generation != self._generation or (failed is None and not ticket.probe):
                return
            if failed is None:
                self._probing, self._unsent_change = False, Action.UNPROBE
            else:
                self._window.add(self._clock(), failed)
                self._unsent = self._unsent.plus(Counts(1, failed))
                if failed or ticket.probe:  # No other outcome can change the state.
                    self._decide(failed)
        self._wake(self)

    def reset(self) -> None:
        with self._lock:
            self._breaker.close()

    def sync(self) -> None:
        """Tell Redis what has happened here, and take in what has happened elsewhere."""
        with self._lock:
            action, self._unsent_change = self._unsent_change or Action.COUNT, None
            sending, self._unsent = self._unsent, Counts()
            generation, known = self._generation, self._epoch
        try:
            view = shared.exchange(self.name, self.config, action, known, sending)
        except RedisDown:
            return
        with self._lock:
            if generation != self._generation:
                if action in (Action.OPEN, Action.CLOSE):
                    self._epoch = view.epoch  # A later change of state has replaced this one.
                self._wake(self)
                return
            self._adopt(view)
            if action is Action.COUNT and (missed := self._missed_by(view)):
                self._unsent_change = missed
                self._wake(self)
            if self.state == pybreaker.STATE_CLOSED:
                now = self._clock()
                self._others = view.counts.less(self._window.counts(now).less(self._unsent))
                self._others_until = now + max(1.0, self.config.window / BUCKETS)
                if sending.failures and self._tripped():
                    self._decide(failed=True)
                    self._wake(self)

    def state_change(self, cb: Any, old_state: Any, new_state: Any) -> None:
        self._generation += 1
        self._probing = False
        self._window.clear()
        self._unsent = self._others = Counts()
        self._unsent_change = None
        if new_state.name == pybreaker.STATE_OPEN:
            self._open_until = self._clock() + self.config.open_for
        if new_state.name != old_state.name:
            events.circuit_changed(upstream=self.upstream, circuit=self.name, state=new_state.name)

    def _decide(self, failed: bool) -> None:
        before = self.state
        with suppress(_Failure):
            self._breaker.call(_replay, failed)
        if self.state != before:
            self._unsent_change = Action.OPEN if self.state == pybreaker.STATE_OPEN else Action.CLOSE

    def _adopt(self, view: View) -> None:
        # After a wipe Redis has no state for this circuit, so keep the local one.
        news = view.epoch not in (self._epoch, b"")
        self._epoch = view.epoch
        if news and view.open:
            self._breaker.open()
            self._open_until = self._clock() + min(view.wait, self.config.open_for)
        elif news and (self.state != pybreaker.STATE_CLOSED or self._window.counts(self._clock()).failures):
            self._breaker.close()

    def _missed_by(self, view: View) -> Action | None:
        """The change that Redis lacks, because it was down or wiped, although its news has been adopted."""
        if view.open:
            return Action.CLOSE if self.state == pybreaker.STATE_CLOSED else None
        resting = self.state == pybreaker.STATE_OPEN and self._clock() < self._open_until
        # Redis asks for a wait if another process is probing.
        return Action.OPEN if resting and not view.wait else None

    def _tripped(self) -> bool:
        return self._counts().too_many_failed(self.config)

    def _counts(self) -> Counts:
        now = self._clock()
        others = self._others if now < self._others_until else Counts()
        return self._window.counts(now).plus(others)

    def _refusal(self) -> CircuitOpen:
        wait = max(self._open_until - self._clock(), ASK_AGAIN_AFTER)
        return CircuitOpen(f"The circuit of {self.name} is open.", retry_after=wait)
