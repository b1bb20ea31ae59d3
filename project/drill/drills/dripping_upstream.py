"""An upstream sends its answer a byte at a time, to calls that have a timeout of one second."""

from outbound.testing import Reply
from project.drill.counts import Count
from project.drill.side import Side
from project.drill.traffic import in_parallel

CALLS = 5


def run(side: Side) -> list[Count]:
    side.upstream.script("/feed", Reply(body="x" * 20, drip_body=0.25))
    web = side.web
    longest = max(response.seconds for response in in_parallel(lambda _: web.request("feed"), range(CALLS)))
    return [Count("seconds that a 1 s timeout lasted", round(longest, 1), at_least=1, at_most=2)]
