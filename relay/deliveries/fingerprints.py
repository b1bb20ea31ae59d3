"""Fingerprints, which tell whether a write that reuses an idempotency key is a repeat of the first.

They are stored with each delivery, so the methods of earlier formats (`Delivery.format`) must still work.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from django.utils.http import parse_header_parameters

from relay.config.header_patterns import matcher
from relay.deliveries.timing import NOW, When
from relay.messages.headers import PREFERENCES, STANDARD
from relay.models import Delivery
from relay.routes import Route
from seawall.http import idempotency_keys

_NO_BOUNDARY = "(boundary)"
_SLICE = 1024**2


@dataclass(frozen=True)
class Write:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes
    when: When = NOW
    order_key: str = ""


def fingerprint(route: Route, write: Write) -> str:
    # A client picks a new boundary each time that it sends a form, and may reorder the members of JSON.
    body = idempotency_keys.comparable(write.body, write.headers.get("content-type", ""))
    keyed = replace(write, headers=route.headers.keyed(write.headers), body=body)
    return _digest(route.name, *_with_boundary(keyed, _NO_BOUNDARY))


def is_same(route: Route, write: Write, earlier: Delivery) -> bool:
    if earlier.fingerprint == fingerprint(route, write):
        return True
    if earlier.format == 2:
        return earlier.fingerprint == _of_format_2(route, write)
    return earlier.format == 1 and earlier.fingerprint in _of_format_1(route, write, earlier.headers)


def _of_format_2(route: Route, write: Write) -> str:
    """Format 2 kept only the headers that were listed, and left out only `unkeyed_headers`."""
    relay = route.relay
    is_open = relay.mode == "proxy" and "request_headers" not in relay.model_fields_set
    listed = matcher(["*"] if is_open else relay.request_headers)
    unkeyed = matcher(relay.unkeyed_headers)
    kept = {
        name: value
        for name, value in write.headers.items()
        if value and (name in STANDARD or listed.fullmatch(name)) and name != "cache-control"
        if not (unkeyed.fullmatch(name) and route.headers.is_unkeyed(name))
    }
    return _digest(route.name, *_with_boundary(replace(write, headers=kept), _NO_BOUNDARY))


def _of_format_1(route: Route, write: Write, stored_headers: Mapping[str, str]) -> Iterator[str]:
    """Format 1 knew no header patterns, and its digests include the boundary."""
    known = {*STANDARD, *route.relay.request_headers}
    write = replace(write, headers={name: value for name, value in write.headers.items() if name in known})
    yield _digest(route.name, write, [write.body])
    if boundary := _boundary(stored_headers):
        changed, body = _with_boundary(write, boundary)
        changed.headers["content-type"] = stored_headers["content-type"]
        yield _digest(route.name, changed, body)


def _boundary(headers: Mapping[str, str]) -> str:
    try:
        kind, parameters = parse_header_parameters(headers.get("content-type", ""))
    except (LookupError, ValueError):
        return ""
    return parameters.get("boundary", "") if kind.startswith("multipart/") else ""


def _with_boundary(write: Write, new: str) -> tuple[Write, Iterable[bytes]]:
    """Return the write with its headers changed, and the parts of its changed body."""
    if not (old := _boundary(write.headers)):
        return replace(write, headers=dict(write.headers)), [write.body]
    content_type = write.headers["content-type"].replace(f'"{old}"', old).replace(f"={old}", f"={new}")
    body = _with_delimiter(write.body, f"\n--{old}".encode(), f"\n--{new}".encode())
    return replace(write, headers=write.headers | {"content-type": content_type}), body


def _with_delimiter(body: bytes, old: bytes, new: bytes) -> Iterator[bytes]:
    """Replace the multipart delimiter, one slice at a time so that a large body is not copied."""
    rest, skipped = b"\n", 1  # A delimiter starts a line, and the first may start the body.
    for start in range(0, len(body), _SLICE):
        pieces = (rest + body[start : start + _SLICE]).split(old)
        # The end of the last piece may be the start of a delimiter.
        pieces[-1], rest = pieces[-1][: -len(old)], pieces[-1][-len(old) :]
        if changed := new.join(pieces):
            yield changed[skipped:]
            skipped = 0
    yield rest[skipped:]


def _digest(upstream: str, write: Write, body: Iterable[bytes]) -> str:
    meaningful = {name: value for name, value in write.headers.items() if name not in PREFERENCES}
    parts = [upstream, write.method, write.target, meaningful, write.when]
    if write.order_key:  # Added only if set, so that the fingerprints of format 1 still match.
        parts.append(write.order_key)
    head = json.dumps(parts, sort_keys=True, default=str)
    digest = hashlib.sha256(head.encode() + b"\n")
    for part in body:
        digest.update(part)
    return digest.hexdigest()
