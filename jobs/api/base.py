"""What the views of jobs, queues and schedules share."""

from typing import Any

from rest_framework import exceptions

from jobs.config import config
from jobs.errors import BacklogFull, JobError, KeyConflict
from seawall import problems
from seawall.http import idempotency_keys
from seawall.interfaces.api import OperatorView

_ROOM_FOR_OPTIONS = 64 * 1024


class JobsView(OperatorView):
    @property
    def largest_body(self) -> int:
        # Twice the stored size, since what is sent may be indented.
        return 2 * config().jobs.max_arguments_size + _ROOM_FOR_OPTIONS

    def handle_exception(self, exc: Exception) -> Any:
        if isinstance(exc, BacklogFull):
            return problems.problem(exc.status, exc.code, str(exc), retry_after=exc.retry_after)
        if isinstance(exc, KeyConflict):
            return problems.problem(422, idempotency_keys.REUSED, str(exc))
        if isinstance(exc, JobError):
            exc = exceptions.ValidationError(str(exc))
        return super().handle_exception(exc)
