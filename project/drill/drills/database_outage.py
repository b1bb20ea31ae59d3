"""The database cannot be reached for a while, and an orchestrator goes on probing."""

from project.drill.counts import Count
from project.drill.side import Side
from project.drill.traffic import at_fixed_rate, failed, in_parallel, wait_until

PROBES = 10


def run(side: Side) -> list[Count]:
    web = side.web

    def failures(path: str) -> int:
        return failed(at_fixed_rate(lambda: web.request(path, timeout=3), times=PROBES, over=1))

    with side.database_gone():
        dead, unready = in_parallel(failures, ["/health/live", "/health/ready"])
    wait_until(5, lambda: web.request("/health/ready").ok)
    return [
        Count(f"liveness probes asking for a restart, of {PROBES}", dead, at_most=0),
        Count(f"readiness probes asking for traffic, of {PROBES}", PROBES - unready, at_most=0),
        Count("readiness probes that failed afterwards", failures("/health/ready"), at_most=0),
    ]
