"""12 users refresh a half-second report whenever they have waited 0.8 to 1.9 seconds."""

import functools
import math
import sqlite3
import time
from contextlib import closing

from project.drill.common.report import QUERY
from project.drill.counts import Count
from project.drill.side import Side
from project.drill.traffic import in_parallel, wait_until

CPU_BOUND = True
USERS, DURATION, REPORT_TAKES = 12, 15, 0.5


def run(side: Side) -> list[Count]:
    web, path = side.web, f"report/{_rows()}"
    until = time.monotonic() + DURATION

    def is_served(user: int) -> bool:
        timeout = 0.8 + 1.1 * user / (USERS - 1)
        while (started := time.monotonic()) < until:
            if web.request(path, timeout=timeout).ok:
                return True
            # A user who is refused still waits as long before refreshing.
            time.sleep(max(0, started + timeout - time.monotonic()))
        return False

    def running() -> int:
        return side.journal_count("report began") - side.journal_count("report ended")

    served = sum(in_parallel(is_served, range(USERS)))
    wait_until(1, lambda: not running())
    if orphans := running():
        side.kill(web.process)
    return [
        Count(f"users who got their report, of {USERS}", served, at_least=USERS, at_most=USERS),
        Count("queries running 1 s after all had left", orphans, at_most=0),
    ]


@functools.cache
def _rows() -> int:
    """Find the row count at which the report takes `REPORT_TAKES` here. Both sides use the same count."""
    rows = 1000
    for _ in range(3):
        # Run two at once, because the two cores may be hyperthreads of one.
        took = max(in_parallel(_time_report, [rows, rows]))
        rows = round(rows * math.sqrt(REPORT_TAKES / took))
    return rows


def _time_report(rows: int) -> float:
    started = time.perf_counter()
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(QUERY.format(rows=rows)).fetchone()
    return time.perf_counter() - started
