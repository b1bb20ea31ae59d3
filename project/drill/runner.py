"""Runs drills on both sides."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from outbound.testing import Upstream
from project import environment, programs
from project.drill import recipes
from project.drill.counts import Count, DrillError
from project.drill.drills import Drill
from project.drill.processes import Processes
from project.drill.side import Side
from project.drill.traffic import in_parallel

CORES = 2
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class DrillResult:
    drill: Drill
    usual: Sequence[Count] = ()
    seawall: Sequence[Count] = ()
    error: str | None = None

    @property
    def passed(self) -> bool:
        return self.error is None and all(count.passes for count in self.seawall)


@contextmanager
def both_sides() -> Iterator[list[Side]]:
    with ExitStack() as stack:
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP, and that must stay so.
                stack.callback(signal.signal, number, signal.signal(number, _interrupt))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="seawall-drill-")))
        redis = _redis(folder)
        stack.enter_context(_few_cores())
        processes = Processes()
        sides = []
        for recipe in (recipes.USUAL, recipes.SEAWALL):
            side = Side(recipe, folder / recipe.name, processes, stack.enter_context(Upstream()))
            sides.append(side)
            # The socket is outside the temporary folder if its path would have been too long.
            stack.callback(shutil.rmtree, side.redis_socket.parent)
        stack.callback(processes.close)
        stack.callback(_ignore_stop_signals)
        in_parallel(lambda side: side.set_up(redis), sides)
        yield sides


def run(drill: Drill, sides: Sequence[Side]) -> DrillResult:
    def on(side: Side) -> list[Count] | str:
        try:
            return drill.run(side)
        except DrillError as error:
            return f"{side.recipe.name}: {error}"
        finally:
            side.clean_up()

    usual, seawall = [on(side) for side in sides] if drill.cpu_bound else in_parallel(on, sides)
    if isinstance(usual, str) or isinstance(seawall, str):
        return DrillResult(drill, error="\n".join(it for it in (usual, seawall) if isinstance(it, str)))
    return DrillResult(drill, usual, seawall)


def _redis(folder: Path) -> Path:
    """Find the Redis that `seawall up` would run, or install one outside the user's data folder."""
    installed = programs.find(programs.REDIS, environment.path("SEAWALL_DATA_DIR", ".seawall") / "tools")
    return installed or programs.ensure(programs.REDIS, folder / "tools")


@contextmanager
def _few_cores() -> Iterator[None]:
    """Limit the CPU affinity, so that the same load overloads any machine. Child processes inherit it."""
    if not hasattr(os, "sched_setaffinity"):  # macOS
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:CORES])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _interrupt(*_: object) -> None:
    _ignore_stop_signals()
    raise KeyboardInterrupt


def _ignore_stop_signals() -> None:
    """A second Ctrl+C must not cut the cleaning up short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
