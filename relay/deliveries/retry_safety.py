"""When a write may be sent again. No I/O happens here."""

from collections.abc import Collection

from relay.states import Outcome, State

MAX_LOST_ATTEMPTS = 3  # From this many on, an attempt whose worker was lost spends a retry like any other.


def is_repeatable(method: str, takes_repeats: bool) -> bool:
    """Whether it does no harm if the upstream gets the request more than once."""
    return takes_repeats or method in {"PUT", "DELETE"}


def outcome_of_status(
    status: int,
    retry_statuses: Collection[int],
    *,
    key_may_be_held: bool = False,
    may_be_deleted: bool = False,
) -> Outcome:
    """Both flags are about an earlier attempt whose answer was lost.

    `key_may_be_held` if the upstream honours the key, and may still be working on that attempt.
    `may_be_deleted` if that attempt was a DELETE, so that finding nothing there is what success looks like.
    """
    if 200 <= status < 300 or (may_be_deleted and status in {404, 410}):
        return Outcome.ACCEPTED
    if status in retry_statuses:
        return Outcome.NOT_PROCESSED
    if status == 409 and key_may_be_held:
        return Outcome.UNCERTAIN
    # A 302 or 303 is how a server says "done, see there", and also how it says "log in first".
    if 300 <= status < 500 and status not in {302, 303}:
        return Outcome.REJECTED
    return Outcome.UNCERTAIN


def outcome_of_error(may_have_reached: bool) -> Outcome:
    return Outcome.UNCERTAIN if may_have_reached else Outcome.NOT_PROCESSED


def state_after(outcome: Outcome, *, repeatable: bool, attempts_left: bool) -> State:
    """`pending` means "try again"."""
    if outcome == Outcome.ACCEPTED:
        return State.DELIVERED
    if outcome == Outcome.REJECTED:
        return State.FAILED
    if outcome != Outcome.NOT_PROCESSED and not repeatable:
        return State.UNKNOWN
    return State.PENDING if attempts_left else State.FAILED
