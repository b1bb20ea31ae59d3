"""An upstream stops answering, while 300 requests that need it arrive in 8 seconds."""

from outbound.testing import Reply
from project.drill.counts import Count
from project.drill.side import Side
from project.drill.traffic import at_fixed_rate, failed, in_background

REQUESTS, OTHERS, DURATION = 300, 40, 8
TIMEOUT = 5  # More than the four attempts of half a second that each side makes, with their pauses.


def run(side: Side) -> list[Count]:
    side.upstream.script("/weather", Reply(delay=5, reset=True))
    web = side.web
    others = in_background(
        lambda: at_fixed_rate(lambda: web.request("other-page", timeout=2), times=OTHERS, over=DURATION)
    )
    responses = at_fixed_rate(lambda: web.request("weather", timeout=TIMEOUT), times=REQUESTS, over=DURATION)
    unanswered = sum(response.status is None for response in responses)
    calls = len(side.upstream.calls("/weather"))
    counts = [
        Count("calls to the dead upstream", calls, at_least=1, at_most=REQUESTS),
        Count(f"callers with no answer in {TIMEOUT} s, of {REQUESTS}", unanswered, at_most=0),
        Count(f"requests for another page that failed, of {OTHERS}", failed(others.result()), at_most=0),
    ]
    side.kill(web.process)  # Its backlog of requests would slow the next drill.
    return counts
