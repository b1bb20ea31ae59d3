"""60 writes wait for an upstream that takes half a second for each, and then one is for another upstream."""

import time

from outbound.testing import Reply
from project.drill.counts import Count
from project.drill.side import Side

WRITES, GIVE_UP_AFTER = 60, 40


def run(side: Side) -> list[Count]:
    upstream, paths = side.upstream, [f"/archive/{number}" for number in range(WRITES)]
    for path in paths:
        upstream.script(path, Reply(delay=0.5))
    upstream.script("/orders/urgent", Reply())
    side.worker()
    for path in paths:
        side.web.request(f"write{path}", body="")
    side.web.request("write/orders/urgent", body="")
    started, took = time.monotonic(), None
    while (waited := time.monotonic() - started) < GIVE_UP_AFTER:
        if took is None and upstream.calls("/orders/urgent"):
            took = waited
        if took is not None and all(map(upstream.calls, paths)):
            break
        time.sleep(0.05)
    return [
        Count(
            "seconds until the other upstream had its write",
            round(waited if took is None else took, 1),
            at_most=2,
        ),
        Count(
            f"writes that did not arrive exactly once, of {WRITES}",
            sum(len(upstream.calls(it)) != 1 for it in paths),
            at_most=0,
        ),
    ]
