"""Five orders are each written four times, and the first write of each meets a 503."""

import json
import time

from outbound.testing import Reply
from project.drill.counts import Count
from project.drill.side import Side

ORDERS, VERSIONS, GIVE_UP_AFTER = 5, 4, 30


def run(side: Side) -> list[Count]:
    upstream, paths = side.upstream, [f"/orders/{number}" for number in range(ORDERS)]
    side.worker()
    for path in paths:
        upstream.script(path, Reply(503), Reply())
        for version in range(VERSIONS):
            side.web.request(f"write{path}?version={version}", body="")
    give_up_at = time.monotonic() + GIVE_UP_AFTER
    while time.monotonic() < give_up_at and any(len(upstream.calls(it)) <= VERSIONS for it in paths):
        time.sleep(0.05)
    accepted = [[int(json.loads(it.body)["version"]) for it in upstream.calls(path)[1:]] for path in paths]
    stale = sum(versions[-1:] != [VERSIONS - 1] for versions in accepted)
    return [Count(f"orders left with an old version, of {ORDERS}", stale, at_most=0)]
