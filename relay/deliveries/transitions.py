"""Every change to a stored delivery's state. Each locks its rows, so that two cannot interleave."""

import random
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from cache_app import data_cache
from jobs import control
from jobs.models import Job
from jobs.models import State as JobState
from relay import events
from relay.deliveries import notifications, ordering, retry_safety, timing, wakeups
from relay.deliveries.sending import LOST, AttemptResult, Claim
from relay.deliveries.states import CANCELLABLE, OPEN, REPLAYABLE, SETTLEABLE, Outcome, State
from relay.models import Attempt, Delivery
from relay.reads.keys import invalidated_by
from relay.routes import delivery_policy, find_route
from seawall.config import config
from seawall.interfaces.formatting import excerpt, one_line, shorten
from seawall.sql import batches, clock
from seawall.telemetry import request_ids

_CHANGING = (
    *("state", "detail", "in_doubt", "resend_allowed", "attempt_count", "failures"),
    *("run_at", "finished_at", "lease_until"),
)
_RESPONSE = ("response_status", "response_headers", "response_body")
_NOT_LOADED = (*Delivery.BULKY, "response_headers", "acts")
_TAGS_AT_ONCE = 500
BY_ITS_JOB = "the cancellation of its job"


# Transitions made by senders, which provide the transaction.


def begin(deliveries: Sequence[Delivery], sender: str, now: datetime) -> list[Attempt]:
    """Mark locked, pending deliveries as being sent. One that may not be sent again becomes `unknown`."""
    if unsafe := [it for it in deliveries if it.in_doubt and not (it.resend_allowed or _is_repeatable(it))]:
        for delivery in unsafe:  # They were repeatable when last tried, or an operator has replayed them.
            _move(delivery, State.UNKNOWN, delivery.detail)
        _save(unsafe)
    _cancel_with_former_jobs(deliveries)
    if not (sending := [delivery for delivery in deliveries if delivery.state == State.PENDING]):
        return []
    lease_until = now + timedelta(seconds=config().jobs.lease)
    for delivery in sending:
        delivery.state, delivery.sender, delivery.lease_until = State.RUNNING, sender, lease_until
        delivery.attempt_count += 1
    batches.update(sending, ["state", "sender", "lease_until", "attempt_count"])
    return Attempt.objects.bulk_create(Attempt(delivery=it, number=it.attempt_count) for it in sending)


def _cancel_with_former_jobs(deliveries: Sequence[Delivery]) -> None:
    """Cancel the deliveries whose job of format 1 was cancelled while an attempt was in flight."""
    theirs = {it.former_job_id: it for it in deliveries if it.former_job_id and it.state == State.PENDING}
    jobs = Job.objects.filter(id__in=theirs, state=JobState.CANCELLED)
    for job_id in jobs.values_list("id", flat=True) if theirs else ():
        cancel(theirs[job_id], BY_ITS_JOB)


def record(results: Mapping[Claim, AttemptResult], now: datetime) -> None:
    """Store the results of attempts. This is safe to repeat if it is unknown whether it committed."""
    rows = _locked(Delivery.objects.filter(id__in=[claim.delivery.id for claim in results]))
    stored = {delivery.id: delivery for delivery in rows}
    attempts, withdrawn, unanswered, stale = [], [], [], []
    answered: list[Delivery] = []
    for claim, result in results.items():
        if (delivery := stored.get(claim.delivery.id)) is None:
            continue
        attempt = claim.attempt
        is_ours = delivery.attempt_count == attempt.number and delivery.sender == claim.delivery.sender
        is_current = is_ours and delivery.state == State.RUNNING
        if result.withdrawn:
            if is_current:
                delivery.state, delivery.attempt_count = State.PENDING, attempt.number - 1
                if result.steps_aside:
                    pause = timedelta(seconds=max(1, result.retry_after or 0))
                    delivery.run_at = max(now, delivery.run_at or now) + pause
                # Match by number, not id: after an uncertain commit, two claims may refer to this attempt.
                withdrawn.append(Q(delivery=delivery.id, number=attempt.number))
                unanswered.append(delivery)
            continue
        attempt.outcome, attempt.status = result.outcome, result.status
        attempt.error, attempt.duration = result.error, result.duration
        if result.body and result.outcome != Outcome.ACCEPTED:
            attempt.answer = excerpt(result.body, Attempt.ANSWER_KEPT)
        attempts.append(attempt)
        if result.outcome in (Outcome.ACCEPTED, Outcome.UNCERTAIN):
            stale.append(delivery)
        # A sender that lost its lease changes the state only if it knows that the write arrived. Even then, a
        # later attempt in flight must keep the order keys, or the next write could overtake it.
        newly_accepted = result.outcome == Outcome.ACCEPTED and delivery.state != State.DELIVERED
        if is_current or (newly_accepted and not (delivery.in_line and delivery.state == State.RUNNING)):
            _conclude(delivery, result, now)
            (unanswered if result.status is None else answered).append(delivery)
    batches.update(attempts, ["outcome", "status", "error", "duration", "answer"])
    for mark in withdrawn:
        Attempt.objects.filter(mark).delete()
    _invalidate_reads(stale)
    _save(answered, *_RESPONSE)
    _save(unanswered)


def rescue(deliveries: QuerySet[Delivery]) -> None:
    """Record a lost attempt for each of these deliveries that is running, because its sender is gone."""
    if not (lost := _locked(deliveries.filter(state=State.RUNNING))):
        return
    marks = Attempt.objects.filter(delivery__in=lost, outcome=Outcome.SENDING)
    marks.update(outcome=LOST.outcome, error=LOST.error)
    now = clock.now()
    for delivery in lost:
        _conclude(delivery, LOST, now)
    _invalidate_reads(lost)
    _save(lost)


def _conclude(delivery: Delivery, result: AttemptResult, now: datetime) -> None:
    if result.outcome == Outcome.UNCERTAIN:
        delivery.in_doubt, delivery.resend_allowed = True, False
    if result.status is not None:
        delivery.response_status, delivery.response_headers = result.status, result.headers
        delivery.response_body = result.body
    # A lost worker is seldom the delivery's fault, so the first few such attempts use up no retry.
    is_free = result is LOST and delivery.attempt_count - delivery.failures < retry_safety.MAX_LOST_ATTEMPTS
    delivery.failures += result.outcome != Outcome.ACCEPTED and not is_free
    attempts_left = delivery.failures <= delivery.retries
    state = retry_safety.state_after(
        result.outcome, repeatable=_is_repeatable(delivery), attempts_left=attempts_left
    )
    _move(delivery, state, str(result))
    if state == State.PENDING:
        longest = config().jobs.max_retry_delay
        pause = timing.pause(
            delivery.failures, delivery.retry_delay, longest, result.retry_after, random.random()
        )
        delivery.run_at = now + timedelta(seconds=0 if is_free else pause)


# Transitions made by operators and callers. Each returns False if the delivery's state does not allow it.


@transaction.atomic
def settle(delivery: Delivery, actor: str, *, arrived: bool) -> bool:
    """Record what a person found out about an `unknown` delivery."""
    if not _lock_to_act(delivery, SETTLEABLE, f"Settled as {'delivered' if arrived else 'failed'}", actor):
        return False
    delivery.in_doubt = False
    _move(delivery, State.DELIVERED if arrived else State.FAILED, f"Settled by {actor}")
    _invalidate_reads([delivery] if arrived else [])
    _save([delivery], "acts")
    return True


@transaction.atomic
def cancel(delivery: Delivery, actor: str, states: Collection[State] = CANCELLABLE) -> bool:
    """Cancel a delivery, so that no further attempt begins."""
    if not _lock_to_act(delivery, states, "Cancelled", actor):
        return False
    _move(delivery, State.CANCELLED, f"Cancelled by {actor}")
    _save([delivery], "acts")
    return True


@transaction.atomic
def replay(delivery: Delivery, actor: str, *, out_of_order: bool = False) -> bool:
    """Send a delivery again under the same id, so an upstream that honours the key processes it once."""
    ordering.lock_for_requeue(delivery)
    verb = "Replayed"
    if ordering.overtaken([delivery.id]):
        verb = "Replayed out of order"
        if not out_of_order:
            return False
    if not _lock_to_act(delivery, REPLAYABLE, verb, actor):
        return False
    _start_again(delivery, f"{verb} by {actor}")
    ordering.requeue(delivery)
    return True


@transaction.atomic
def resend(delivery: Delivery, actor: str) -> bool:
    """Send an `unknown` delivery again. It has held its order keys all along."""
    if not _lock_to_act(delivery, SETTLEABLE, "Resent", actor):
        return False
    delivery.resend_allowed = True
    _start_again(delivery, f"Resent by {actor}")
    return True


def _lock_to_act(delivery: Delivery, states: Collection[State], what: str, actor: str) -> bool:
    names = [*_CHANGING, "acts", "job_id", "former_job_id", "response_status"]
    try:
        delivery.refresh_from_db(fields=names, from_queryset=Delivery.objects.select_for_update(no_key=True))
    except Delivery.DoesNotExist:  # It was pruned just now.
        return False
    if delivery.state not in states:
        return False
    delivery.acts = [*delivery.acts, [timezone.now().isoformat(), what, actor[:200]]][-Delivery.ACTS_KEPT :]
    transaction.on_commit(wakeups.send)
    return True


def _start_again(delivery: Delivery, detail: str) -> None:
    delivery.take_retries_from(delivery_policy(delivery.upstream))
    _move(delivery, State.PENDING, detail)
    delivery.failures, delivery.due_at, delivery.run_at = 0, timezone.now(), Now()
    delivery.job_id = delivery.former_job_id = None
    others = ["acts", "due_at", "queue", "retries", "retry_delay", "job_id", "former_job_id"]
    delivery.save(update_fields=[*_CHANGING, *others])
    del delivery.run_at  # It is an expression. Django reads it from the row if anyone asks.


# Helpers for both kinds of transition.


def _locked(deliveries: QuerySet[Delivery]) -> list[Delivery]:
    return list(deliveries.select_for_update(no_key=True).defer(*_NOT_LOADED).order_by("id"))


def _is_repeatable(delivery: Delivery) -> bool:
    route = find_route(delivery.upstream)
    return retry_safety.is_repeatable(delivery.method, route is not None and route.allows_resends)


def _move(delivery: Delivery, state: State, detail: str) -> None:
    delivery.state, delivery.detail = state, shorten(one_line(detail), 300)
    delivery.run_at = delivery.lease_until = None
    delivery.finished_at = None if state in OPEN else timezone.now()
    if state == State.DELIVERED:
        delivery.in_doubt = False


def _save(deliveries: Sequence[Delivery], *more: str) -> None:
    batches.update(deliveries, [*_CHANGING, *more])
    if ended := [delivery for delivery in deliveries if delivery.state not in OPEN]:
        for delivery in ended:
            notifications.announce(delivery)
        transaction.on_commit(partial(_after_ending, ended), robust=True)


def _invalidate_reads(deliveries: Sequence[Delivery]) -> None:
    tags: set[str] = set()
    for delivery in deliveries:
        if route := find_route(delivery.upstream):
            received = vars(delivery).get("response_headers", {})  # Only a response that has just come.
            tags |= invalidated_by(route, delivery.method, delivery.target, delivery.headers, received)
    while tags:
        data_cache.invalidate(*(tags.pop() for _ in range(min(len(tags), _TAGS_AT_ONCE))))


def _after_ending(deliveries: Sequence[Delivery]) -> None:
    for delivery in deliveries:
        id, upstream = str(delivery.id), delivery.upstream
        token = request_ids.current.set(request_ids.current.get() or delivery.request_id)
        if delivery.state == State.DELIVERED:
            events.delivered(id=id, upstream=upstream)
        else:
            events.undelivered(id=id, upstream=upstream, state=str(delivery.state), detail=delivery.detail)
        request_ids.current.reset(token)
    if former_jobs := [delivery.former_job_id for delivery in deliveries if delivery.former_job_id]:
        control.hasten(former_jobs)  # These jobs snoozed only to stay cancellable, and can end now.
