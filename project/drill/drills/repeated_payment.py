"""Each of 10 payments is sent three times at once, and once more afterwards, with one idempotency key."""

from outbound.testing import Reply
from project.drill.counts import Count
from project.drill.side import Side
from project.drill.traffic import DrillResponse, failed, in_parallel

KEYS = [f"order-{number}" for number in range(10)]


def run(side: Side) -> list[Count]:
    side.upstream.script("/charge", Reply(delay=0.1))
    web = side.web

    def pay(key: str) -> DrillResponse:
        return web.request("pay", body="", headers={"Idempotency-Key": key})

    for key in KEYS:
        in_parallel(pay, [key] * 3)
    unconfirmed = failed(map(pay, KEYS))
    charges = len(side.upstream.calls("/charge"))
    return [
        Count(f"charges for {len(KEYS)} payments", charges, at_least=len(KEYS), at_most=len(KEYS)),
        Count("payments not confirmed in the end", unconfirmed, at_most=0),
    ]
