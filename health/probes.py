"""The three probe routes. They are served before Django, so that they need no request thread."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from health.results import Status, overall
from health.runner import runner
from seawall.health_checks import PROBES, registered
from seawall.http.front import FrontResponse, Head

_ROUTES = {f"/health/{probe}{slash}": probe for probe in PROBES for slash in ("", "/")}

_RESPONSES = {
    status: FrontResponse(
        503 if status is Status.UNHEALTHY else 200,
        [
            (b"Content-Type", b"text/plain; charset=utf-8"),
            (b"Content-Length", b"%d" % len(status)),
            (b"Cache-Control", b"no-store"),
        ],
        status.encode(),
    )
    for status in Status
}


def ask(probe: str) -> Future[FrontResponse]:
    """Start a probe's checks. The first Unhealthy result ends it, so draining does not wait for slow ones."""
    response: Future[FrontResponse] = Future()
    checks = [check for check in list(registered.values()) if probe in check.tags]
    results = [runner().start(check) for check in checks if runner().is_due(check)]

    def resolve(_: object = None) -> None:
        found = [result.result() for result in results if result.done()]
        if (status := overall(found)) is Status.UNHEALTHY or len(found) == len(results):
            with suppress(InvalidStateError):  # Another result has decided already.
                response.set_result(_RESPONSES[status])

    for result in results:
        result.add_done_callback(resolve)
    resolve()
    return response


def respond(head: Head) -> Future[FrontResponse] | None:
    probe = _ROUTES.get(head.path.removeprefix(head.script_name))
    # HAProxy's health checks send OPTIONS by default.
    return ask(probe) if probe and head.method in {"GET", "HEAD", "OPTIONS"} else None
