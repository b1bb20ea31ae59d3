"""Records how attempts have ended, and decides what becomes of their messages and endpoints."""

import random
from collections.abc import Sequence
from datetime import datetime, timedelta

from jobs.sql import batches, rows
from relay.config import config
from relay.deliveries import timing, transitions
from relay.deliveries.http_attempt import AttemptResult
from relay.deliveries.results import attempt_of
from relay.deliveries.states import Outcome, State
from relay.models import Delivery, Endpoint
from relay.webhooks.sending import circuit, endpoints, parking, tables
from relay.webhooks.sending.attempts import UNREADABLE, Claim
from seawall.formatting import span

MAX_RETRY_PAUSE = 3600

Finished = tuple[Claim, AttemptResult]


def record(finished: Sequence[Finished], now: datetime, ahead: timedelta) -> set[Claim]:
    """Safe to repeat. Returns those that it recorded: all but those whose endpoint is locked."""
    locked, missing = tables.lock({claim.delivery.endpoint_id for claim, _ in finished})
    before = {id: _circuit_of(endpoint) for id, endpoint in locked.items()}
    ours = [each for each in finished if each[0].delivery.endpoint_id in locked.keys() | missing]
    if not ours:
        return set()
    sql = f"SELECT {tables.MESSAGES.columns} FROM {tables.MESSAGES.table} WHERE id IN ({rows.marks(ours)})"
    ids = [claim.delivery.id for claim, _ in ours]
    stored = {
        it.id: it
        for it in tables.MESSAGES.instances(f"{sql} ORDER BY id {rows.locking('FOR NO KEY UPDATE')}", ids)
    }
    changed, to_disable = [], {}
    for claim, result in ours:
        delivery, endpoint = stored.get(claim.delivery.id), locked.get(claim.delivery.endpoint_id)
        # After a rescue, the next attempt decides.
        if delivery and (delivery.state, delivery.attempt_count) == (
            State.RUNNING,
            claim.delivery.attempt_count,
        ):
            # An answer from a former URL, or to a former secret, says nothing about the endpoint as it is.
            is_same = endpoint is not None and endpoint.sealed == claim.sealed
            if endpoint and is_same and (why := _note(endpoint, delivery, result, now)):
                to_disable[endpoint.id] = why
            _conclude(delivery, result, now)
            changed.append(delivery)
    attempts = [attempt_of(claim.delivery, result) for claim, result in ours]
    batches.update(attempts, ["outcome", "status", "error", "duration", "answer"], by=["delivery", "number"])
    batches.update(changed, tables.CHANGING)
    for id, why in to_disable.items():
        endpoints.stop(locked[id], why)
        endpoints.tell_the_site(locked[id])
    running = tables.running(with_parked := [id for id, endpoint in locked.items() if endpoint.look_at])
    for id in with_parked:
        parking.unpark(locked[id], running[locked[id].id], now, ahead)
    batches.update([it for id, it in locked.items() if _circuit_of(it) != before[id]], circuit.FIELDS)
    return {claim for claim, _ in ours}


def _circuit_of(endpoint: Endpoint) -> list[object]:
    return [getattr(endpoint, name) for name in circuit.FIELDS]


def _note(endpoint: Endpoint, delivery: Delivery, result: AttemptResult, now: datetime) -> str:
    """Tell the endpoint's circuit. Returns why it is to be disabled, if it is."""
    if result.outcome == Outcome.ACCEPTED:
        circuit.close(endpoint)
    if result.outcome == Outcome.ACCEPTED or result is UNREADABLE or not endpoint.is_enabled:
        return ""
    is_news = result.status is None or not delivery.failures
    circuit.note_failure(endpoint, now, is_news=is_news, random=random.random())
    if result.status == 410:
        return "It answered 410 Gone."
    limit = config().webhooks.endpoints.disable_after
    has_failed_too_long = now - (endpoint.failing_since or now) >= timedelta(seconds=limit)
    return f"It has failed for {span(limit)}. {_detail(result)}" if has_failed_too_long else ""


def _conclude(delivery: Delivery, result: AttemptResult, now: datetime) -> None:
    delivery.response_status = result.status
    if result.outcome == Outcome.ACCEPTED:
        transitions.move(delivery, State.DELIVERED, _detail(result))
        return
    delivery.failures += 1
    transitions.move(delivery, State.PENDING, _detail(result))
    pause = timing.pause(
        delivery.failures, circuit.FIRST_PAUSE, MAX_RETRY_PAUSE, result.retry_after, random.random()
    )
    delivery.run_at = now + timedelta(seconds=pause)
    if now >= given_up_at(delivery):
        give_up(delivery)


def _detail(result: AttemptResult) -> str:
    return result.error if result.status is None else f"The endpoint answered {result.status}"


def given_up_at(delivery: Delivery) -> datetime:
    return delivery.due_at + timedelta(seconds=config().webhooks.endpoints.give_up_after)


def give_up(delivery: Delivery) -> None:
    after = span(config().webhooks.endpoints.give_up_after)
    transitions.move(delivery, State.FAILED, f"Given up after {after}. {delivery.detail}".strip())
