"""Views make 2,000 calls to one upstream, four at a time."""

from outbound.testing import Reply
from project.drill.counts import Count
from project.drill.side import Side
from project.drill.traffic import in_parallel

CLIENTS, REQUESTS_EACH, CALLS_EACH = 4, 10, 50
CALLS = CLIENTS * REQUESTS_EACH * CALLS_EACH


def run(side: Side) -> list[Count]:
    side.upstream.script("/stock", Reply(json={"left": 3}))
    web, before = side.web, side.upstream.connections
    in_parallel(lambda _: [web.request(f"stock/{CALLS_EACH}") for _ in range(REQUESTS_EACH)], range(CLIENTS))
    return [
        Count(f"connections opened for {CALLS:,} calls", side.upstream.connections - before, at_most=CLIENTS),
        Count("calls that never arrived", CALLS - len(side.upstream.calls("/stock")), at_most=0),
    ]
