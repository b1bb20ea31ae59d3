"""Tells an upstream's outage from one write's own failure, and paces calls during it. No I/O happens here.

The state is on the upstream's `Limiter`. Attempts that were in flight together count as one round, so that
a brief failure of many calls at once does not look like a long one.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from random import Random
from typing import NamedTuple
from uuid import UUID

from relay.deliveries.http_attempt import AttemptResult, Claim
from relay.deliveries.states import Outcome
from relay.models import Delivery, Limiter
from seawall.limits.backoff import backoff

FIELDS = (
    "failed_rounds",
    "unknown_rounds",
    "failing_since",
    "failed_at",
    "succeeded_at",
    "probe_at",
    "risk_at",
)

DOWN_AFTER = 2  # Failed rounds in a row.
# After this many failed rounds, writes that have failed before are tried less often. A write that has never
# been tried need not wait, because the fault may lie with those writes and not with the upstream.
QUICK_PROBES = 12
MAX_PROBE_PAUSE = 5
# The longest pause, in seconds, before trying another write that could end as unknown. With it, an hour of
# failures leaves about 25 writes unknown.
MAX_RISK_PAUSE = 300
# The longest pause between one write's attempts during an outage, so that the outage's end is noticed.
MAX_RETRY_PAUSE = 60
# Failures that are further apart than this count as separate outages, since nothing was tried between them.
# It is twice the longest `Retry-After` that is obeyed.
MAX_GAP = timedelta(hours=2)


class Candidate(NamedTuple):
    """A delivery that is due."""

    id: UUID
    upstream: str
    queue: str
    method: str
    in_line: bool
    in_doubt: bool
    resend_allowed: bool
    is_untried: bool


def is_down(limiter: Limiter) -> bool:
    """Return whether the upstream counts as down. If so, only one delivery at a time is tried, as a probe."""
    return limiter.failed_rounds >= DOWN_AFTER or limiter.unknown_rounds > 0


def is_own_failure(limiter: Limiter, delivery: Delivery, result: AttemptResult) -> bool:
    """Return whether other writes succeed while this one fails. Call it before `note` records the failure."""
    if result.unreachable or limiter.succeeded_at is None:
        return False
    if delivery.failed_at is None:
        return not limiter.failed_rounds and limiter.succeeded_at >= delivery.due_at
    return limiter.succeeded_at >= delivery.failed_at


def note(limiter: Limiter, claim: Claim, outcome: Outcome, *, is_unknown: bool, now: datetime) -> None:
    """Record an attempt's outcome on the limiter. `is_unknown` means that its delivery ended as unknown."""
    if outcome in (Outcome.ACCEPTED, Outcome.REJECTED):
        end(limiter)
        if outcome == Outcome.ACCEPTED:
            limiter.succeeded_at = now
        return
    gap = MAX_GAP + timedelta(seconds=claim.route.relay.delivery.delay)
    if not (limiter.failing_since and now - (limiter.failed_at or now) <= gap):
        limiter.failing_since = now
    limiter.failed_at = now
    limiter.failed_rounds += claim.failed_rounds >= limiter.failed_rounds
    if (slow := limiter.failed_rounds - QUICK_PROBES) > 0:
        limiter.probe_at = now + timedelta(seconds=backoff(slow, 0.1, MAX_PROBE_PAUSE, 0))
    if is_unknown:
        limiter.unknown_rounds += claim.unknown_rounds >= limiter.unknown_rounds
        if limiter.unknown_rounds > 1:
            limiter.risk_at = now + timedelta(
                seconds=backoff(limiter.unknown_rounds - 1, 1, MAX_RISK_PAUSE, 0)
            )


def end(limiter: Limiter) -> None:
    limiter.failed_rounds = limiter.unknown_rounds = 0
    limiter.failing_since = limiter.probe_at = limiter.risk_at = None


def probe(candidates: Sequence[Candidate], limiter: Limiter, random: Random) -> Candidate:
    """The delivery with which to try an upstream that is down. `candidates` are in the order of the queue.

    The oldest writes may be the cause of the failures, so this alternates between the newest and a random
    one.
    """
    fresh = [each for each in candidates if each.is_untried] or candidates
    return random.choice(fresh) if limiter.failed_rounds % 2 else fresh[-1]
