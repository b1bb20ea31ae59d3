"""What becomes of a job when an attempt ends."""

from dataclasses import dataclass

from jobs.errors import Fail, Retry, Snooze
from jobs.states import Outcome, State
from seawall.limits.backoff import backoff

MAX_CRASHES = 3


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    state: State
    delay: float = 0


SUCCESS = Verdict(Outcome.SUCCEEDED, State.SUCCEEDED)
CANCELLATION = Verdict(Outcome.CANCELLED, State.CANCELLED)
PUT_BACK = Verdict(Outcome.SNOOZED, State.SCHEDULED)  # By a shutdown, which is not the job's fault.


def after_error(
    error: Exception, *, failures: int, retries: int, delay: float, longest: float, random: float
) -> Verdict:
    """`failures` are those before this attempt."""
    if isinstance(error, Snooze):
        return Verdict(Outcome.SNOOZED, State.SCHEDULED, error.duration)
    if isinstance(error, Fail) or failures >= retries:
        return Verdict(Outcome.FAILED, State.FAILED)
    if isinstance(error, Retry) and error.after is not None:
        return Verdict(Outcome.FAILED, State.SCHEDULED, error.after)
    return Verdict(Outcome.FAILED, State.SCHEDULED, backoff(failures + 1, delay, max(delay, longest), random))


def after_crash(*, crashes: int) -> Verdict:
    """A crash spends no retry, since it is seldom the job's fault. `crashes` are those before this one."""
    return Verdict(Outcome.CRASHED, State.FAILED if crashes + 1 >= MAX_CRASHES else State.SCHEDULED)
