"""`POST /webhooks/<source>`, as a Django view and in front of Django."""

from functools import partial

from django.db import DatabaseError, InterfaceError
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt

from jobs import JobError
from relay import events, mounts
from relay.config import config
from relay.errors import BacklogFull
from relay.models import Webhook
from relay.webhooks.receiving import admission, storing
from relay.webhooks.receiving.admission import Answer
from relay.webhooks.receiving.signatures import Refused, Request
from seawall import problems
from seawall.http import deferred
from seawall.http.bodies import Source
from seawall.http.front import FrontResponse, Head
from seawall.processes.state import per_process

MAX_IN_FRONT = 256 * 1024  # A larger body is spooled to disk, and then verified on a request thread.
MAX_KNOWN = 1000
RETRY_AFTER = 30

_NOT_STORED = (DatabaseError, InterfaceError, JobError, BacklogFull)

# The requests that have passed the site's middleware, by path, scheme and host: their source and their URL.
_known: per_process[dict[tuple[str | None, ...], tuple[str, str]]] = per_process(dict)


@csrf_exempt
@non_atomic_requests  # It must be committed before it is answered.
def receive(request: HttpRequest, name: str) -> HttpResponse:
    if (source := config().webhooks.sources.get(name)) is None:
        return problems.problem(
            404, "unknown_source", "The configuration has no webhook source of this name."
        )
    if request.method != "POST":
        response = problems.problem(405, "method_not_allowed", "Send a webhook by POST.")
        response["Allow"] = "POST"
        return response
    headers = {key.lower(): str(value) for key, value in request.headers.items()}
    url = source.url or request.build_absolute_uri(request.path)
    _remember(request, headers, name, url)
    length = headers.get("content-length", "")
    is_too_large = length.isdecimal() and int(length[:20]) > source.max_size
    # `request.body` would refuse what is over DATA_UPLOAD_MAX_MEMORY_SIZE.
    if is_too_large or len(body := request.read(source.max_size + 1)) > source.max_size:
        answer = admission.too_large(name, source)
    else:
        found = admission.admit(name, Request(_with_query(url, request.META["QUERY_STRING"]), headers, body))
        try:
            answer = found if isinstance(found, Answer) else _stored(found, storing.store([found])[0])
        except _NOT_STORED as error:
            answer = _not_stored(name, error)
    return HttpResponse(answer.body, status=answer.status, headers=answer.headers)


receive.login_required = False  # type: ignore[attr-defined]  # For Django's LoginRequiredMiddleware.


def claim(head: Head) -> deferred.Claim:
    """Take over a request like one that Django has let through, so that many share one commit."""
    if head.method != "POST" or not (known := _known.value):
        return None
    found = known.get((head.path, *mounts.origin_of(head.scheme, head.headers)))
    length = head.headers.get("content-length", "")
    if found is None or not length.isdecimal() or "origin" in head.headers:
        return None
    if int(length[:20]) > min(MAX_IN_FRONT, config().webhooks.sources[found[0]].max_size):
        return None
    return deferred.Deferred(partial(_receive_in_front, head, *found), is_read=False)


async def _receive_in_front(head: Head, name: str, url: str, upload: Source) -> FrontResponse:
    parts = []
    while part := await upload.read():
        parts.append(part)
    found = admission.admit(name, Request(_with_query(url, head.query), head.headers, b"".join(parts)))
    try:
        answer = (
            found if isinstance(found, Answer) else _stored(found, await storing.group_commit().submit(found))
        )
    except _NOT_STORED as error:
        answer = _not_stored(name, error)
    headers = answer.headers | {"Content-Length": str(len(answer.body))}
    return FrontResponse(
        answer.status, [(key.encode(), it.encode()) for key, it in headers.items()], answer.body
    )


def _remember(request: HttpRequest, headers: dict[str, str], name: str, url: str) -> None:
    is_undecorated = request.resolver_match is not None and request.resolver_match.func is receive
    if is_undecorated and deferred.is_supported(request) and mounts.has_skippable_middleware():
        if len(known := _known()) >= MAX_KNOWN:
            known.clear()
        scheme = getattr(request, "scope", {}).get("scheme", "http")
        known[request.path, *mounts.origin_of(scheme, headers)] = name, url


def _with_query(url: str, query: str) -> str:
    return f"{url}?{query}" if query else url


def _stored(webhook: Webhook, is_new: bool) -> Answer:
    events.webhook_received(source=webhook.source, result="stored" if is_new else "repeat")
    return admission.accepted(config().webhooks.sources[webhook.source])


def _not_stored(name: str, error: Exception) -> Answer:
    # A database's message may quote the body.
    why = str(error) if isinstance(error, JobError | BacklogFull) else type(error).__name__
    events.webhook_not_stored(source=name, why=why)
    refused = Refused(503, "not_stored", "The webhook could not be stored. Send it again.")
    return admission.refusal(name, refused, RETRY_AFTER)
