"""Records how attempts have ended, and decides what becomes of their deliveries."""

import random
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import QuerySet

from jobs.sql import batches, rows
from relay import events
from relay.config import config
from relay.deliveries import ordering, outages, retry_safety, timing, transitions
from relay.deliveries.http_attempt import LOST, AttemptResult, Claim
from relay.deliveries.states import CLOSED, Outcome, State
from relay.models import QUEUED, Attempt, Delivery, Limiter
from relay.routes import delivery_policy
from seawall.formatting import excerpt, span
from seawall.sql import clock

GIVEN_UP_AT_ONCE = 100

_RESPONSE = ("response_status", "response_headers", "response_body")


def record(
    results: Sequence[tuple[Claim, AttemptResult]], limiters: Mapping[str, Limiter], now: datetime
) -> list[tuple[str, str]]:
    """Store the results of attempts. This is safe to repeat if it is unknown whether it committed.

    It returns the upstream and queue of each delivery that has got its order key from one of them.
    """
    stored = {it.id: it for it in transitions.locked([claim.delivery.id for claim, _ in results])}
    attempts, written = [], []
    answered: list[Delivery] = []
    unanswered: list[Delivery] = []
    recovered, failing = set(), set()
    for claim, result in results:
        if (delivery := stored.get(claim.delivery.id)) is None:
            continue
        is_ours = delivery.attempt_count == claim.number and delivery.sender == claim.delivery.sender
        is_current = is_ours and delivery.state == State.RUNNING
        if result.withdrawn:
            if is_current:
                _withdraw(delivery, result, now)
                unanswered.append(delivery)
            continue
        attempts.append(attempt_of(claim.delivery, result))
        if result.outcome in (Outcome.ACCEPTED, Outcome.UNCERTAIN):
            written.append((claim.delivery, result.headers))
        # A sender that lost its lease changes the state only if it knows that the write arrived. Even then, a
        # later attempt in flight must keep the order keys, or the next write could overtake it.
        newly_accepted = result.outcome == Outcome.ACCEPTED and delivery.state != State.DELIVERED
        if is_current or (newly_accepted and not (delivery.in_line and delivery.state == State.RUNNING)):
            limiter = limiters[delivery.upstream]
            was_down = outages.is_down(limiter)
            _conclude(delivery, result, limiter, now)
            (unanswered if result.status is None else answered).append(delivery)
            if result is not LOST:
                outages.note(
                    limiter, claim, result.outcome, is_unknown=delivery.state == State.UNKNOWN, now=now
                )
                if limiter.failing_since:
                    failing.add(delivery.upstream)
                elif was_down:
                    recovered.add(delivery.upstream)
    batches.update(attempts, ["outcome", "status", "error", "duration", "answer"], by=["delivery", "number"])
    transitions.invalidate_reads(written)
    closed = [each for each in (*answered, *unanswered) if each.in_line and each.state in CLOSED]
    for delivery in closed:
        delivery.in_line = False
    transitions.save(answered, "in_line", *_RESPONSE)
    transitions.save(unanswered, "in_line")
    for upstream in recovered:
        _end_pauses(upstream, now)
    for upstream in failing:
        _give_up(limiters[upstream], now)
    return ordering.pass_on([delivery.id for delivery in closed])


def rescue(deliveries: QuerySet[Delivery]) -> None:
    """Record a lost attempt for each of these deliveries that is running, because its sender is gone."""
    running = deliveries.filter(state=State.RUNNING).select_for_update(no_key=True).order_by("id")
    rows.isolating(_rescue, list(running.values_list("id", flat=True)), _report)


def _rescue(ids: Collection[UUID]) -> None:
    lost, now = transitions.locked(ids), clock.now()
    Attempt.objects.filter(delivery__in=ids, outcome=Outcome.SENDING).update(
        outcome=LOST.outcome, error=LOST.error
    )
    for delivery in lost:
        _conclude(delivery, LOST, Limiter(), now)
    transitions.invalidate_reads([(delivery, {}) for delivery in lost])
    transitions.save(lost)


def attempt_of(claimed: Delivery, result: AttemptResult) -> Attempt:
    is_explained = result.body and result.outcome != Outcome.ACCEPTED
    return Attempt(
        delivery_id=claimed.id,
        number=claimed.attempt_count,
        outcome=result.outcome,
        status=result.status,
        error=result.error,
        duration=result.duration,
        answer=excerpt(result.body or b"", Attempt.ANSWER_KEPT) if is_explained else "",
    )


def _withdraw(delivery: Delivery, result: AttemptResult, now: datetime) -> None:
    Attempt.objects.filter(delivery=delivery.id, number=delivery.attempt_count).delete()
    delivery.state, delivery.lease_until = State.PENDING, None
    delivery.attempt_count -= 1
    if result.is_refused_alone:
        delivery.run_at = max(now, delivery.run_at or now) + timedelta(
            seconds=max(1, result.retry_after or 0)
        )


def _conclude(delivery: Delivery, result: AttemptResult, limiter: Limiter, now: datetime) -> None:
    if result.outcome == Outcome.UNCERTAIN:
        delivery.in_doubt, delivery.resend_allowed = True, False
    if result.status is not None:
        delivery.response_status, delivery.response_headers = result.status, result.headers
        delivery.response_body = result.body
    state = retry_safety.state_after(result.outcome, repeatable=transitions.is_repeatable(delivery))
    pause = _count_failure(delivery, result, limiter, now) if state == State.PENDING else 0
    transitions.move(delivery, State.FAILED if pause is None else state, str(result))
    if delivery.state == State.PENDING:
        delivery.run_at = now + timedelta(seconds=pause or 0)


def _count_failure(
    delivery: Delivery, result: AttemptResult, limiter: Limiter, now: datetime
) -> float | None:
    """Return the pause before the next attempt, or None if there is to be none."""
    if result is LOST:
        # A lost worker is seldom the delivery's fault, so the first few such attempts use up no retry.
        earlier = delivery.attempts.filter(error=LOST.error, number__lt=delivery.attempt_count)
        if earlier.count() + 1 < retry_safety.MAX_LOST_ATTEMPTS:
            return 0
    is_own = result is LOST or outages.is_own_failure(limiter, delivery, result)
    # A refused token uses up no retry until `give_up_after`, which bounds a write that no token will let in.
    is_free = result.token_refused and (
        (now - delivery.due_at).total_seconds() < delivery_policy(delivery.upstream).give_up_after
    )
    # The first attempt that leaves is no retry, so it is counted before anyone can tell whose fault it was.
    delivery.failures += not is_free and (is_own or not (delivery.failures or result.unreachable))
    delivery.failed_at, delivery.awaits_recovery = now, not (is_own or result.retry_after)
    longest = config().jobs.max_retry_delay
    if not is_own:
        rounds, longest = limiter.failed_rounds + 1, min(longest, outages.MAX_RETRY_PAUSE)
        return timing.pause(rounds, delivery.retry_delay, longest, result.retry_after, random.random())
    if delivery.failures > delivery.retries and not is_free:
        return None
    failures = delivery.attempt_count if is_free else delivery.failures
    return timing.pause(failures, delivery.retry_delay, longest, result.retry_after, random.random())


def _end_pauses(upstream: str, now: datetime) -> None:
    """The upstream is back, so the writes that its outage has failed need not wait any longer."""
    latest = now + timedelta(seconds=max(outages.MAX_RETRY_PAUSE, delivery_policy(upstream).delay))
    waiting = Delivery.objects.filter(QUEUED, upstream=upstream, awaits_recovery=True)
    waiting.filter(run_at__gt=now, run_at__lte=latest).update(run_at=now)


def _give_up(limiter: Limiter, now: datetime) -> None:
    """Fail some of the writes that have waited out `give_up_after` of an outage."""
    limit = delivery_policy(limiter.upstream).give_up_after
    since = now - timedelta(seconds=limit)
    if limiter.failing_since is None or limiter.failing_since > since:
        return

    def fail(ids: Collection[UUID]) -> None:
        for delivery in (old := transitions.locked(ids)):
            transitions.move(
                delivery, State.FAILED, f"Given up after {span(limit)} of outage. {delivery.detail}"
            )
        transitions.save(old)

    # One that is parked waits for its order key, and not for the upstream.
    waiting = Delivery.objects.filter(QUEUED, upstream=limiter.upstream, due_at__lte=since)
    waiting = waiting.order_by("due_at").select_for_update(skip_locked=True, no_key=True)
    rows.isolating(fail, list(waiting.values_list("id", flat=True)[:GIVEN_UP_AT_ONCE]), _report)


def _report(id: UUID, error: Exception) -> None:
    upstream = Delivery.objects.values_list("upstream", flat=True).get(id=id)
    events.unreadable(error, id=str(id), upstream=upstream, error=type(error).__name__)
