"""Reads the body of a write, and rejects one that is too large or incomplete."""

from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest, UnreadablePostError

from relay.errors import BodyTooLarge, IncompleteBody, LengthRequired


def read_body(request: HttpRequest, limit: int) -> bytes:
    """Read from the stream, because `request.body` applies Django's size limit instead of the upstream's."""
    too_large = BodyTooLarge(f"The body is larger than this upstream's limit of {limit} bytes.")
    declared = _declared_length(request)
    if declared is not None and declared > limit:
        raise too_large
    stream = request
    if declared is None and isinstance(request, WSGIRequest) and "transfer-encoding" in request.headers:
        # Under WSGI, Django reads a body without Content-Length as empty.
        if not request.META.get("wsgi.input_terminated"):
            raise LengthRequired
        stream = request.META["wsgi.input"]
    try:
        body = stream.read(limit + 1)
    except (UnreadablePostError, OSError) as error:
        raise IncompleteBody from error
    if len(body) > limit:
        raise too_large
    if declared is not None and len(body) != declared:
        raise IncompleteBody
    return body


def _declared_length(request: HttpRequest) -> int | None:
    length = request.META.get("CONTENT_LENGTH")
    try:
        return int(length) if length else None
    except ValueError:
        raise IncompleteBody from None
