"""Verifies a request by its provider's scheme, and says what it is. No I/O happens here."""

import base64
import hashlib
import hmac
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from string import Formatter
from typing import Any, NamedTuple
from urllib.parse import parse_qs, parse_qsl, urlsplit

from relay.config.webhooks import FIELD, Scheme, Source, standard_key
from relay.models.webhooks import parsed
from seawall.formatting import one_line

MAX_SIGNATURES = 20

SCHEMES = {
    "stripe": Scheme(
        header="stripe-signature",
        prefix="v1=",
        signed="{timestamp}.{body}",
        timestamp_header="stripe-signature",
        id="{id}",
    ),
    "github": Scheme(
        header="x-hub-signature-256",
        prefix="sha256=",
        id_header="x-github-delivery",
        type_header="x-github-event",
    ),
    "shopify": Scheme(
        header="x-shopify-hmac-sha256",
        encoding="base64",
        id_header="x-shopify-webhook-id",
        type_header="x-shopify-topic",
    ),
    "slack": Scheme(
        header="x-slack-signature",
        prefix="v0=",
        signed="v0:{timestamp}:{body}",
        timestamp_header="x-slack-request-timestamp",
        id="{event_id}",
    ),
    "twilio": Scheme(
        header="x-twilio-signature",
        algorithm="sha1",
        encoding="base64",
        id_header="i-twilio-idempotency-token",
    ),
    "standard": Scheme(
        header="webhook-signature",
        encoding="base64",
        prefix="v1,",
        signed="{id}.{timestamp}.{body}",
        timestamp_header="webhook-timestamp",
        id_header="webhook-id",
    ),
    "none": Scheme(header="none", id_header="webhook-id"),
}


class Refused(Exception):
    """`code` is also the cause under which it is counted."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.code = status, code


@dataclass
class Request:
    url: str  # As the provider knows it, with the query.
    headers: Mapping[str, str]  # With lower-case names.
    body: bytes

    @cached_property
    def document(self) -> Any:
        with suppress(ValueError, RecursionError):
            return parsed(self.body, self.headers.get("content-type", ""))
        return None

    def header(self, name: str | None) -> str:
        """Shopify also sends its headers without `X-`."""
        found = self.headers.get(name or "")
        if found is None and name and name.startswith("x-shopify-"):
            found = self.headers.get(name.removeprefix("x-"))
        return (found or "").strip()

    def filled(self, template: str | None) -> str:
        """Empty if the body lacks one of the template's fields."""
        try:
            return FIELD.sub(lambda match: self._field(match[1]), template or "")
        except (LookupError, TypeError, ValueError):
            return ""

    def _field(self, path: str) -> str:
        value = self.document
        for step in path.split("."):
            value = value[int(step)] if isinstance(value, list) else value[step]
        if not isinstance(value, str | int | float):
            raise TypeError
        return str(value)


class Verified(NamedTuple):
    type: str
    provider_id: str
    digest: str


def scheme_of(source: Source) -> Scheme:
    return source.verify if isinstance(source.verify, Scheme) else SCHEMES[source.verify]


def verify(source: Source, request: Request, now: float) -> Verified:
    """Raises `Refused`. No body but Twilio's form is parsed until its signature has matched."""
    scheme = scheme_of(source)
    signed = None if source.verify == "none" else _check(source, scheme, request, now)
    type = request.header(scheme.type_header) or (source.verify == "slack" and request.filled("{event.type}"))
    type = fitted(type or request.filled(scheme.type))
    provider_id = fitted(request.header(scheme.id_header) or request.filled(scheme.id))
    is_id_signed = provider_id and ("{id}" in scheme.signed or not request.header(scheme.id_header))
    if signed is None or is_id_signed:
        return Verified(type, provider_id, "")
    # The type counts, because a provider may send one body for two events, as Shopify does for a new order.
    digest = hashlib.sha256(json.dumps(type).encode())
    for part in signed:
        digest.update(part)
    return Verified(type, provider_id, digest.hexdigest())


def fitted(text: str) -> str:
    """Text of any length or kind, as a column can hold it."""
    line = one_line(text[:1000])
    return line if len(line) <= 255 else f"{line[:150]}#{hashlib.sha256(ascii(text).encode()).hexdigest()}"


def _check(source: Source, scheme: Scheme, request: Request, now: float) -> list[bytes]:
    """Returns the parts that the signature covers."""
    header = request.header(scheme.header)
    if not (offered := _items(scheme.prefix).findall(header)[:MAX_SIGNATURES]):
        raise Refused(401, "no_signature", f"The request has no signature in {scheme.header}.")
    timestamp = request.header(scheme.timestamp_header)
    if source.verify == "stripe":
        timestamp = next(iter(_items("t=").findall(header)), "")
    elif source.verify == "twilio" and _items("algorithm=").findall(
        request.header("x-twilio-webhooks-signature-settings").lower()
    ) == ["hmac_sha256"]:
        scheme = scheme.model_copy(update={"algorithm": "sha256"})
    values = {"timestamp": timestamp, "id": request.header(scheme.id_header), "url": request.url}
    for parts in _of_twilio(request) if source.verify == "twilio" else [_parts(scheme, values, request.body)]:
        if any(_is_signed(scheme, key, parts, offered) for key in _keys(source)):
            break
    else:
        raise Refused(401, "bad_signature", "The signature does not match. Check the source's secret.")
    if scheme.timestamp_header and not _is_recent(timestamp, now, source.tolerance):
        raise Refused(400, "old_timestamp", f"The timestamp is not within {source.tolerance:g} s of now.")
    return parts


@cache
def _items(prefix: str) -> re.Pattern[str]:
    """Finds what follows `prefix` in a header whose items have spaces or commas between them."""
    return re.compile(rf"(?<![^\s,]){re.escape(prefix)}([^\s,]+)")


def _keys(source: Source) -> list[bytes]:
    secrets = [secret.get_secret_value().strip() for secret in source.secrets]
    return [standard_key(secret) if source.verify == "standard" else secret.encode() for secret in secrets]


def _parts(scheme: Scheme, values: Mapping[str, str], body: bytes) -> list[bytes]:
    parts = []
    for text, name, _, _ in Formatter().parse(scheme.signed):
        parts += [
            text.encode(),
            body if name == "body" else values.get(name or "", "").encode("latin-1", "replace"),
        ]
    return parts


def _is_signed(scheme: Scheme, key: bytes, parts: list[bytes], offered: list[str]) -> bool:
    mac = hmac.new(key, digestmod=scheme.algorithm)
    for part in parts:
        mac.update(part)
    if scheme.encoding == "hex":
        expected, offered = mac.hexdigest().encode(), [each.lower() for each in offered]
    else:
        expected = base64.b64encode(mac.digest())
    return any(hmac.compare_digest(expected, each.encode("latin-1", "replace")) for each in offered)


def _is_recent(timestamp: str, now: float, tolerance: float) -> bool:
    if not re.fullmatch(r"[0-9]{1,13}(\.[0-9]{1,9})?", timestamp):
        return False
    seconds = float(timestamp)
    return abs(now - (seconds / 1000 if seconds > 1e11 else seconds)) <= tolerance  # Some send milliseconds.


def _of_twilio(request: Request) -> list[list[bytes]]:
    """It signs the URL, with or without its port, and a form's fields. The URL has another body's hash."""
    url, fields = urlsplit(request.url), ""
    try:
        if hashes := parse_qs(url.query).get("bodySHA256"):
            if hashes[0].lower() != hashlib.sha256(request.body).hexdigest():
                return []
        else:
            pairs = parse_qsl(request.body.decode(), keep_blank_values=True, max_num_fields=10_000)
            fields = "".join(name + value for name, value in sorted(set(pairs)))
        bare = url.netloc.removesuffix(f":{url.port}")
        hosts = (bare, f"{bare}:{url.port or (443 if url.scheme == 'https' else 80)}")
        return [[url._replace(netloc=host).geturl().encode(), fields.encode()] for host in hosts]
    except ValueError:
        return []
