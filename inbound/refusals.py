"""The error responses for requests that were refused, were cancelled or failed outside a view."""

from typing import Any

from django.http import HttpResponse

from inbound import events
from seawall import problems
from seawall.errors import Cancelled, Reason, Unavailable
from seawall.internals.django import mark_logged

REFUSAL = "seawall.refusal"  # A key of `request.META`.


class Rejection(Exception):
    """The request ends here, with a problem document."""

    closes_connection = False

    def __init__(self, status: int, code: str, detail: str, retry_after: float | None = None) -> None:
        super().__init__(status, code, detail, retry_after)
        self.status, self.code, self.detail, self.retry_after = status, code, detail, retry_after

    def report(self) -> HttpResponse:
        events.refused(status=self.status, code=self.code)
        response = problems.problem(self.status, self.code, self.detail, retry_after=self.retry_after)
        if self.closes_connection:
            response["Connection"] = "close"
        return response

    def stop(self, meta: dict[str, Any]) -> Cancelled:
        """What to raise inside Django, which would turn a `Rejection` into a 500. The handler reports it."""
        meta[REFUSAL] = self
        return Cancelled(Reason.ABANDONED)


def too_large(limit: int) -> Rejection:
    return Rejection(413, "body_too_large", f"The request's body may be {limit} bytes at most.")


def too_slow() -> Rejection:
    return Rejection(408, "upload_too_slow", "The request's body came too slowly. Send it again.")


def incomplete_body() -> Rejection:
    return Rejection(400, "incomplete_body", "The request's body did not arrive whole. Send it again.")


def malformed(what: str) -> Rejection:
    return Rejection(400, "malformed", f"The request's {what} cannot be read.")


def cancelled(method: str, path: str, reason: Reason, *, wrote: bool = False) -> HttpResponse:
    if reason is Reason.ABANDONED:
        events.abandoned(method=method, path=path)
        response = problems.problem(499, "abandoned", "The client left, so the request was stopped.")
        response.reason_phrase = "Client Closed Request"
        mark_logged(response)
        return response
    events.cancelled(method=method, path=path, reason=reason.value)
    if wrote:  # A 503 or a 504 would invite the client to write again.
        detail = "The request was stopped after it had stored changes. Check them before you send it again."
        response = problems.problem(500, "unfinished", detail)
    elif reason is Reason.DEADLINE:
        response = problems.problem(504, "deadline", "This is taking too long, so it was stopped.")
    else:
        response = problems.problem(503, "cancelled", Unavailable.public_message, retry_after=1)
    mark_logged(response)  # The event has logged it already.
    return response


def failed(method: str, path: str, error: BaseException) -> HttpResponse:
    events.failed(exc_info=error, method=method, path=path)
    return problems.problem(500, "error", "The server failed to answer. Its log has the cause.")
