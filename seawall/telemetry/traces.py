"""Carries the request id, and OpenTelemetry's context if that is on, to other processes and services."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from seawall.config import config
from seawall.telemetry import request_ids

if TYPE_CHECKING:
    from opentelemetry.trace import Span
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_VERSION = "1"
_FIELDS = ("traceparent", "tracestate")
_MAX_STATE_LENGTH = 512  # What W3C Trace Context asks everyone to pass on.


def enabled() -> bool:
    return config().telemetry.opentelemetry


def headers() -> dict[str, str]:
    """Return the headers that tell another service which request it is working for."""
    found = _trace_context() if enabled() else {}
    if request_id := request_ids.current.get():
        found[request_ids.HEADER] = request_id
    return found


def saved() -> str:
    """Return `headers()` as one line, to store beside work that is done later. It is empty without any."""
    if not (found := headers()):
        return ""
    return " ".join([_VERSION, *(found.get(name, "") for name in (request_ids.HEADER, *_FIELDS))]).rstrip()


def request_id_in(text: str) -> str:
    return _read(text).get(request_ids.HEADER, "")


@contextmanager
def resumed(text: str, name: str, own_id: str, attributes: Mapping[str, str | int]) -> Iterator[None]:
    """Restore the context that `saved` returned. If it has no request id, `own_id` is used."""
    found = _read(text)
    token = request_ids.current.set(found.get(request_ids.HEADER) or own_id)
    try:
        if enabled():
            with span(name, "CONSUMER", attributes, parent=found):
                yield
        else:
            yield
    finally:
        request_ids.current.reset(token)


@contextmanager
def span(
    name: str, kind: str, attributes: Mapping[str, str | int], parent: Mapping[str, str] | None = None
) -> Iterator["Span"]:
    """Use it only if `enabled()`. `parent` holds headers; without it, the current span is the parent."""
    from opentelemetry import trace

    with trace.get_tracer("seawall").start_as_current_span(
        name,
        None if parent is None else _propagator().extract(parent),
        trace.SpanKind[kind],
        {**attributes, "seawall.request_id": request_ids.current.get()},
        record_exception=False,  # An exception's text may hold a URL with a secret in it.
        set_status_on_exception=False,
    ) as started:
        try:
            yield started
        except BaseException as error:
            fail(type(error).__name__)
            raise


def fail(error_type: str) -> None:
    """Mark the current span as failed."""
    if enabled():
        from opentelemetry import trace

        trace.get_current_span().set_attribute("error.type", error_type)
        trace.get_current_span().set_status(trace.StatusCode.ERROR)


def current_ids() -> dict[str, str]:
    """What ties a log line to the current span."""
    if enabled():
        from opentelemetry import trace

        if (found := trace.get_current_span().get_span_context()).is_valid:
            return {"trace_id": f"{found.trace_id:032x}", "span_id": f"{found.span_id:016x}"}
    return {}


def _read(text: str) -> dict[str, str]:
    version, *values = text.split(" ", 3)
    return dict(zip((request_ids.HEADER, *_FIELDS), values, strict=False)) if version == _VERSION else {}


def _trace_context() -> dict[str, str]:
    found: dict[str, str] = {}
    _propagator().inject(found)
    if len(found.get("tracestate", "")) > _MAX_STATE_LENGTH:
        del found["tracestate"]
    return found


def _propagator() -> "TraceContextTextMapPropagator":
    # Not the global one, which would pass clients' baggage on to rows and to other companies' services.
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()
