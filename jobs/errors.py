"""What enqueueing raises, and what a job raises to choose how it goes on."""

import traceback

from seawall.config.values import DurationLike, seconds_left
from seawall.errors import SeawallError, Unavailable
from seawall.formatting import one_line, shorten

MAX_ERROR_LENGTH = 1000
MAX_TRACEBACK_LENGTH = 20_000


class JobError(SeawallError):
    """A job cannot be declared or enqueued as written. The message says what to change."""


class BadArguments(JobError):
    """The arguments do not fit the job's signature, or cannot be stored."""


class KeyConflict(JobError):
    """The idempotency key already belongs to a job of this name with other arguments."""


class BacklogFull(JobError, Unavailable):
    """The queue holds `jobs.max_backlog` jobs. Uncaught in a view, this is answered with 503."""

    code = "backlog_full"
    public_message = "Too much work is waiting. Try again shortly."
    retry_after = 30


class Fail(SeawallError):
    """Raise it in a job to fail for good, whatever retries are left."""


class Retry(SeawallError):
    """Raise it in a job for an expected failure. It spends an attempt and logs no traceback.

    `after` replaces the growing delay for this one retry.
    """

    def __init__(self, after: DurationLike | None = None, reason: str = "") -> None:
        super().__init__(after, reason)
        self.after = None if after is None else seconds_left(after)
        self.reason = reason

    def __str__(self) -> str:
        return self.reason or str(self.__cause__ or "the job asked for another attempt")


class Snooze(SeawallError):
    """Raise it in a job to run again after `duration`, without spending an attempt.

    With `refund`, this start does not count against the job's `rate`: it has not done what the rate limits.
    """

    def __init__(self, duration: DurationLike, *, refund: bool = False) -> None:
        super().__init__(duration)
        self.duration = seconds_left(duration)
        self.refund = refund


class Interrupted(SeawallError):
    """An attempt was stopped by its timeout or by an exit. Unlike those, this is an `Exception`."""


class Crash(Interrupted):
    """A test has ended an attempt as if its process had died."""


class WaitTimeout(SeawallError):
    """The event that `steps.wait_for` waited for was not emitted in time."""


class StepFailed(SeawallError):
    """An earlier run of the job caught a step's error, whose class no longer exists."""


class Suspension(Snooze):
    """The job sleeps or waits in a step."""

    def __init__(self, duration: float, step_id: int) -> None:
        super().__init__(duration)
        self.step_id = step_id


class NeedsOperator(Fail):
    """The job's steps cannot go on safely. It fails, but nothing is undone and no hook is called."""


class Halt(BaseException):
    """Ends a run of a job from one of its steps. `except Exception` does not catch it."""

    def __init__(self, outcome: Exception) -> None:
        super().__init__(outcome)
        self.outcome = outcome


def summary(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip().removeprefix("jobs.errors.")
    return one_line(shorten(text, MAX_ERROR_LENGTH))


def traceback_of(error: BaseException) -> str:
    text = "".join(traceback.format_exception(error))
    if len(text) > MAX_TRACEBACK_LENGTH:
        text = (
            f"(Only the last {MAX_TRACEBACK_LENGTH:,} characters are kept.)\n{text[-MAX_TRACEBACK_LENGTH:]}"
        )
    # Escaping also removes NUL and lone surrogates, which a database refuses.
    return "\n".join(map(one_line, text.splitlines()))
