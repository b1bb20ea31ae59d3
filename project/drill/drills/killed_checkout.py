"""A worker gets SIGKILL just before, and just after, each of a checkout's four steps."""

import time

from outbound.testing import Reply
from project.drill.batches import QUIET
from project.drill.counts import Count, DrillError
from project.drill.side import Side
from project.drill.traffic import wait_until

WRITES, CALLS = ("reserve", "receipt"), ("charge", "label")
STEPS = ("reserve", "charge", "label", "receipt")


def run(side: Side) -> list[Count]:
    checkouts: list[str] = []
    worker = side.worker()
    for step in STEPS:
        pair = [f"before-{step}", f"after-{step}"]  # One for each of the worker's two children.
        _bring_to_their_boundaries(side, pair)
        side.kill(worker)
        time.sleep(2)  # Celery takes back a dead worker's messages at start-up, if they have expired.
        worker = side.worker()
        checkouts.extend(pair)
        wait_until(QUIET, lambda: all(all(_effects(side, it)) for it in checkouts))
    time.sleep(QUIET)  # The last step of a checkout that looks finished may still be repeated.
    effects = [_effects(side, it) for it in checkouts]
    return [
        Count(f"checkouts left unfinished, of {len(checkouts)}", sum(0 in it for it in effects), at_most=0),
        Count("effects repeated", sum(max(0, times - 1) for it in effects for times in it), at_most=0),
    ]


def _bring_to_their_boundaries(side: Side, checkouts: list[str]) -> None:
    for checkout in checkouts:
        for step in CALLS:
            side.upstream.script(f"/{step}/{checkout}", Reply())
        if not (response := side.web.request(f"checkout/{checkout}", body="")).ok:
            raise DrillError(f"Starting a checkout was answered with {response.status}.")
    if not wait_until(30, lambda: all(side.journal_count(it) for it in checkouts)):
        raise DrillError(f"The checkouts did not reach {' and '.join(checkouts)} in 30 s.")


def _effects(side: Side, checkout: str) -> list[int]:
    """How often each step has had its effect. Calls with one idempotency key have one effect."""
    rows = [side.effects(step).count(checkout) for step in WRITES]
    calls = [side.upstream.calls(f"/{step}/{checkout}") for step in CALLS]
    return rows + [len({call.headers["Idempotency-Key"] for call in it}) for it in calls]
