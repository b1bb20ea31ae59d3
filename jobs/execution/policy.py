"""What becomes of a job when an attempt ends."""

from dataclasses import dataclass

from jobs.errors import Fail, Interrupted, Retry, Snooze, WaitTimeout
from jobs.states import Outcome, State
from seawall.limits.backoff import backoff

MAX_CRASHES = 3


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    state: State
    delay: float = 0


SUCCESS = Decision(Outcome.SUCCEEDED, State.SUCCEEDED)
CANCELLATION = Decision(Outcome.CANCELLED, State.CANCELLED)
PUT_BACK = Decision(Outcome.SNOOZED, State.SCHEDULED)  # A shutdown is not the job's fault.


def after_error(
    error: Exception,
    *,
    failures: int,
    retries: int,
    delay: float,
    max_delay: float,
    random: float,
    retry_on: tuple[type[Exception], ...] = (Exception,),
) -> Decision:
    """`failures` counts the failures before this attempt."""
    if isinstance(error, Snooze):
        return Decision(Outcome.SNOOZED, State.SCHEDULED, error.duration)
    if (
        isinstance(error, Fail | WaitTimeout)  # A wait times out again in every later run.
        or failures >= retries
        or not _is_among(error, (Retry, Interrupted, *retry_on))
    ):
        return Decision(Outcome.FAILED, State.FAILED)
    if isinstance(error, Retry) and error.after is not None:
        return Decision(Outcome.FAILED, State.SCHEDULED, error.after)
    return Decision(
        Outcome.FAILED, State.SCHEDULED, backoff(failures + 1, delay, max(delay, max_delay), random)
    )


def _is_among(error: Exception, kinds: tuple[type[Exception], ...]) -> bool:
    """An `asyncio.TaskGroup` raises its tasks' errors as a group."""
    if isinstance(error, kinds):
        return True
    return isinstance(error, ExceptionGroup) and all(_is_among(each, kinds) for each in error.exceptions)


def after_crash(*, crashes: int) -> Decision:
    """A crash spends no retry, since it is seldom the job's fault. `crashes` are those before this one."""
    return Decision(Outcome.CRASHED, State.FAILED if crashes + 1 >= MAX_CRASHES else State.SCHEDULED)
