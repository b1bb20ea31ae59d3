"""When a write may be sent again. No I/O happens here."""

from collections.abc import Collection

from relay.deliveries.states import Outcome, State

MAX_LOST_ATTEMPTS = 3  # After this many, an attempt lost with its worker uses up a retry like any other.


def is_repeatable(method: str, allows_resends: bool) -> bool:
    """Whether it does no harm if the upstream gets the request more than once."""
    return allows_resends or method in {"PUT", "DELETE"}


def outcome_of_status(
    status: int,
    retry_statuses: Collection[int],
    *,
    key_may_be_held: bool = False,
    may_be_deleted: bool = False,
) -> Outcome:
    """Classify a response status. Both flags concern an earlier attempt whose response was lost.

    `key_may_be_held` means that the upstream honours the key and may still be processing that attempt.
    `may_be_deleted` means that the attempt was a DELETE, so a 404 or 410 now counts as success.
    """
    if 200 <= status < 300 or (may_be_deleted and status in {404, 410}):
        return Outcome.ACCEPTED
    if status in retry_statuses:
        return Outcome.NOT_PROCESSED
    if status == 409 and key_may_be_held:
        return Outcome.UNCERTAIN
    # A 302 or 303 is ambiguous: it can redirect to the result of a success, or to a login page.
    if 300 <= status < 500 and status not in {302, 303}:
        return Outcome.REJECTED
    return Outcome.UNCERTAIN


def outcome_of_error(may_have_reached: bool) -> Outcome:
    return Outcome.UNCERTAIN if may_have_reached else Outcome.NOT_PROCESSED


def state_after(outcome: Outcome, *, repeatable: bool) -> State:
    """Return a delivery's state after an attempt. `pending` means that it may be retried."""
    if outcome == Outcome.ACCEPTED:
        return State.DELIVERED
    if outcome == Outcome.REJECTED:
        return State.FAILED
    if outcome != Outcome.NOT_PROCESSED and not repeatable:
        return State.UNKNOWN
    return State.PENDING
