"""Deliveries that come from the project's own code, and from schedules."""

from collections.abc import Mapping
from datetime import datetime
from json import dumps
from typing import Annotated, Any

from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone
from pydantic import AfterValidator

from jobs import Fail, Retry, job
from relay.config.schema import WRITES
from relay.deliveries import intake, ordering, timing
from relay.deliveries.fingerprints import Write
from relay.errors import BacklogFull, BadHeader, BadKey, BodyTooLarge, Refusal, UnknownUpstream
from relay.messages import targets
from relay.models import PYTHON_CALLER, Delivery
from relay.routes import Route, find_route, route_names
from seawall.config.values import DurationLike
from seawall.http import idempotency_keys
from seawall.identities import Identity


def store(
    upstream: str,
    method: str,
    path: str,
    *,
    json: Any,
    body: bytes | str,
    headers: Mapping[str, str] | None,
    key: str | None = None,
    order_key: str | None = None,
    delay: DurationLike | None = None,
    not_before: datetime | None = None,
    caller: str = PYTHON_CALLER,
) -> Delivery:
    route = _route(upstream)
    if json is not None and body:
        raise Refusal("Give `json` or `body`, not both.")
    if key is not None and not (isinstance(key, str) and idempotency_keys.parse(key)):
        raise BadKey
    sent = {"content-type": "application/json"} if json is not None else {}
    sent |= {name.strip().lower(): value for name, value in (headers or {}).items()}
    forwarded = route.headers.to_upstream(sent)
    if left_out := sent.keys() - (forwarded.keys() - {"authorization"}):
        raise BadHeader(f"A delivery to {route.name} cannot have the header {min(left_out):.60}.")
    content = _content(json, body)
    if len(content) > route.relay.delivery.max_body_size:
        raise BodyTooLarge(f"The body is larger than upstreams.{route.name}.relay.delivery.max_body_size.")
    write = Write(
        _method(method),
        _target(path),
        forwarded,
        content,
        timing.chosen_time(delay, not_before, timezone.now()),
        "" if order_key is None else ordering.checked(order_key),
    )
    identity = Identity(None, caller, frozenset(), operator=False)
    return intake.accept(intake.prepare(route, identity, write, key or ""))[0]


def _content(json: Any, body: object) -> bytes:
    if json is not None:
        try:
            body = dumps(json, cls=DjangoJSONEncoder, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise Refusal(f"`json` cannot be written as JSON: {error}.") from None
    if not isinstance(body, str | bytes | bytearray | memoryview):
        raise Refusal("`body` takes bytes or text. For other values, use `json`.")
    return body.encode() if isinstance(body, str) else bytes(body)


def _route(name: str) -> Route:
    if (route := find_route(name.strip())) is None:
        raise UnknownUpstream(f"The upstreams with a relay table are: {', '.join(route_names()) or 'none'}")
    return route


def _method(name: str) -> str:
    if name.strip().upper() not in WRITES:
        raise Refusal(f"The method of a delivery is one of {', '.join(WRITES)}")
    return name.strip().upper()


def _target(text: str) -> str:
    path, _, query = text.strip().encode().partition(b"?")
    return targets.clean(path if path[:1] in b"/" else b"/" + path, query)


@job(name="relay.send", atomic=True)
def send(
    upstream: Annotated[str, AfterValidator(lambda name: _route(name).name)],
    path: Annotated[str, AfterValidator(_target)] = "",
    method: Annotated[str, AfterValidator(_method)] = "POST",
    json: Any = None,
    body: str = "",
    headers: dict[str, str] | None = None,
) -> str:
    """Store one delivery, and return its id. Being atomic, it stores one however often it is started."""
    try:
        delivery = store(upstream, method, path, json=json, body=body, headers=headers, caller="(relay.send)")
    except BacklogFull as error:
        raise Retry(reason=str(error)) from None
    except Refusal as error:
        raise Fail(str(error)) from None
    return str(delivery.id)
