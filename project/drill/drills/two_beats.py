"""Two beats run at once, as they do during a deploy, with a schedule for every second."""

import time

from project.drill.counts import Count, DrillError
from project.drill.side import Side
from project.drill.traffic import in_parallel, wait_until

DURATION = 8


def run(side: Side) -> list[Count]:
    side.worker()
    in_parallel(lambda _: side.beat(), range(2))
    started = side.journal_count("tick")
    if not wait_until(30, lambda: side.journal_count("tick") >= started + 2):
        raise DrillError("The schedule did not run in 30 s.")
    time.sleep(0.5)  # Between two ticks.
    before = side.journal_count("tick")
    time.sleep(DURATION)
    runs = side.journal_count("tick") - before
    # A run can fall just inside or outside either end.
    return [Count(f"runs in {DURATION} s", runs, at_least=DURATION - 1, at_most=DURATION + 1)]
