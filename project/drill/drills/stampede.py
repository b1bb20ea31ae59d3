"""100 requests miss one cache key at once, in two processes."""

from outbound.testing import Reply
from project.drill.counts import Count
from project.drill.side import Side
from project.drill.traffic import failed, in_background, in_parallel

REQUESTS = 100


def run(side: Side) -> list[Count]:
    side.upstream.script("/price", Reply(json={"cents": 1190}, delay=0.5))
    second = in_background(side.second_web)
    webs = [side.web, second.result()]
    responses = in_parallel(lambda number: webs[number % 2].request("price"), range(REQUESTS))
    return [
        Count(f"loads for {REQUESTS} requests", len(side.upstream.calls("/price")), at_least=1, at_most=1),
        Count("requests that failed", failed(responses), at_most=0),
    ]
