"""Starts stages of processes in order, keeps them running, and stops them in reverse."""

import signal
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain

from project.errors import LaunchError
from project.launcher import console, reloading
from project.launcher.child import Child
from project.launcher.reaper import Reaper
from project.launcher.restarts import Crashes

TICK = 0.05
REMIND_EVERY = 30
MAX_RELOAD_DURATION = 120
# One stop request can arrive twice. For example, `timeout` signals the process and then its group.
SAME_SIGNAL_WITHIN = 0.5


class Supervisor:
    def __init__(
        self, stages: Sequence[Sequence[Child]], grace: float, keep_open: Sequence[int] = ()
    ) -> None:
        """Each stage has `grace` seconds to stop. `keep_open` stays open as long as any child lives."""
        self._stages = [list(stage) for stage in stages]
        # The children that a reload is starting or stopping. They are not restarted if they die.
        self._unwatched: list[Child] = []
        self._reload_asked = False
        self._grace = grace
        self._keep_open = keep_open
        self._crashes: dict[str, Crashes] = defaultdict(Crashes)
        self._restart_at: dict[str, float] = {}
        self._stop_asked_at: float | None = None
        self._force_stop = False

    def run(self, on_ready: Callable[[], None], on_reload: Callable[[], object] = bool) -> None:
        """Returns after a signal to stop, or raises `LaunchError`. No child is left either way."""
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores SIGHUP, and that must stay so.
            signal.signal(signal.SIGHUP, self._on_signal)
        signal.signal(reloading.SIGNAL, self._on_reload_signal)
        self._reaper = Reaper(self._keep_open)
        try:
            if all(map(self._start_stage, self._stages)):
                on_ready()
            while self._tick():
                if self._reload_asked:
                    self._reload_asked = False
                    on_reload()
            console.say("Stopping. Press Ctrl+C again to stop at once.")
        finally:
            self._stages[-1] += self._unwatched
            for stage in reversed(self._stages):
                self._stop_stage(stage)
            self._reaper.close()

    def replace(self, old: Sequence[Child], new: Sequence[Child], grace: float) -> str:
        """Start `new` in the last stage, and stop `old` once they are ready. Return any failure as text."""
        self._unwatched = list(new)
        for child in new:
            self._start(child)
        give_up_at, failure = time.monotonic() + MAX_RELOAD_DURATION, ""
        while not failure and (waiting := [child.name for child in new if not child.is_ready()]):
            if not self._tick():
                return "`seawall up` is stopping."
            if dead := [child.name for child in new if child.has_exited()]:
                failure = f"The new {dead[0]} exited. The output of `seawall up` says why."
            elif time.monotonic() > give_up_at:
                failure = f"The new {waiting[0]} was not ready after {MAX_RELOAD_DURATION} s."
        if not failure:
            self._stages[-1] = [*new, *(it for it in self._stages[-1] if not any(it is each for each in old))]
            self._unwatched = list(old)
        self._stop_stage(self._unwatched)
        self._unwatched = []
        if not failure:
            self._grace = grace
        return failure

    def run_to_end(self, child: Child) -> None:
        """Run a child that exits by itself. What it has started lives on, unless it had to be killed."""
        self._unwatched = [child]
        self._start(child)
        give_up_at = time.monotonic() + MAX_RELOAD_DURATION
        while not child.has_exited() and self._tick() and time.monotonic() < give_up_at:
            pass
        if not child.has_exited():
            child.finish()
        self._unwatched = []
        self._update_reaper()

    def _on_reload_signal(self, *_: object) -> None:
        self._reload_asked = True

    def _on_signal(self, *_: object) -> None:
        if self._stop_asked_at is None:
            self._stop_asked_at = time.monotonic()
        elif time.monotonic() - self._stop_asked_at > SAME_SIGNAL_WITHIN:
            self._force_stop = True

    def _start_stage(self, stage: Sequence[Child]) -> bool:
        """Start a stage, and return whether it became ready before a stop signal arrived."""
        console.say(f"Starting {', '.join(child.name for child in stage)}.")
        remind_at = time.monotonic() + REMIND_EVERY
        while self._tick():
            for child in stage:
                if not child.started_at and (child.after is None or child.after.is_ready()):
                    self._start(child)
            waiting = [child.name for child in stage if not child.is_ready()]
            if not waiting:
                return True
            if time.monotonic() >= remind_at:
                remind_at += REMIND_EVERY
                console.say(f"Still waiting for {', '.join(waiting)}.")
        return False

    def _tick(self) -> bool:
        """Sleep for one tick and restart any dead children. Return False once asked to stop."""
        time.sleep(TICK)
        if self._stop_asked_at is not None:
            return False
        now = time.monotonic()
        for child in chain(*self._stages):
            if child.has_exited():
                ending = self._finish(child)
                crashes = self._crashes[child.name]
                delay = crashes.record(lifetime=now - child.started_at)
                if delay is None:
                    raise LaunchError(
                        f"{child.name} {ending}, and has died {crashes.count} times in a row. "
                        "Its output above may say why."
                    )
                console.say(f"{child.name} {ending}. Starting it again in {delay:g} s.")
                self._restart_at[child.name] = now + delay
            elif child.process is None and now >= self._restart_at.get(child.name, float("inf")):
                self._start(child)
        return True

    def _stop_stage(self, stage: Sequence[Child]) -> None:
        for child in stage:
            child.terminate()
        deadline = time.monotonic() + self._grace
        while running := [child for child in stage if child.process]:
            for child in running:
                if child.has_exited():
                    self._finish(child)
                    console.say(f"{child.name} stopped.")
                elif self._force_stop or time.monotonic() >= deadline:
                    self._finish(child)
                    console.say(f"{child.name} had not stopped, and was killed.")
            time.sleep(TICK)

    def _start(self, child: Child) -> None:
        child.start()
        self._update_reaper()

    def _finish(self, child: Child) -> str:
        ending = child.finish()
        self._update_reaper()
        return ending

    def _update_reaper(self) -> None:
        stages = [self._unwatched, *reversed(self._stages)]
        self._reaper.watch([[child.process.pid for child in stage if child.process] for stage in stages])
