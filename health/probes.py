"""The three public routes, answered in front of Django so that they need no request thread."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from health.results import Status, overall
from health.runner import runner
from seawall.health_checks import PROBES, registered
from seawall.http.front import FrontResponse, Head

_ROUTES = {f"/health/{probe}{slash}": probe for probe in PROBES for slash in ("", "/")}

_ANSWERS = {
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
    """Never blocks. One Unhealthy result decides, so a draining process does not wait for slow checks."""
    answer: Future[FrontResponse] = Future()
    checks = [check for check in list(registered.values()) if probe in check.tags]
    results = [runner().start(check) for check in checks if runner().is_due(check)]

    def consider(_: object = None) -> None:
        found = [result.result() for result in results if result.done()]
        if (status := overall(found)) is Status.UNHEALTHY or len(found) == len(results):
            with suppress(InvalidStateError):  # Another result has decided already.
                answer.set_result(_ANSWERS[status])

    for result in results:
        result.add_done_callback(consider)
    consider()
    return answer


def respond(head: Head) -> Future[FrontResponse] | None:
    probe = _ROUTES.get(head.path.removeprefix(head.script_name))
    # OPTIONS is what HAProxy sends unless told otherwise.
    return ask(probe) if probe and head.method in {"GET", "HEAD", "OPTIONS"} else None
