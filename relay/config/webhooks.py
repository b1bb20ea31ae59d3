"""The `[webhooks]` table."""

import base64
import re
from collections.abc import Iterable, Mapping
from fnmatch import translate
from functools import lru_cache
from string import Formatter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from outbound.config import Network
from relay.config.schema import CallerName, PlainTarget
from seawall.config.values import HeaderName, Name, PositiveCount, Secret, Section, Size, Timeout, lower_case
from seawall.limits.rates import RateText

MAX_TYPES = 200
FIELD = re.compile(r"\{([\w.-]+)\}")  # In a template, a dotted path into the body.

_SIGNED_PARTS = {"body", "timestamp", "id", "url"}


def type_pattern(text: object) -> str:
    if not (isinstance(text, str) and re.fullmatch(r"[\w.:/*-]{1,200}", text.strip(), re.ASCII)):
        raise ValueError('write one type for each item, such as "invoice.paid" or "invoice.*"')
    return text.strip()


def matches(patterns: Iterable[str], type: str) -> bool:
    return _compiled(tuple(patterns)).match(type) is not None


@lru_cache(maxsize=4096)
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)))


def _signed(template: str) -> str:
    try:
        names = {name for _, name, _, _ in Formatter().parse(template) if name is not None}
    except ValueError:
        names = set()
    if "body" not in names or not names <= _SIGNED_PARTS:
        raise ValueError("write what is signed with {body}, and if need be {timestamp}, {id} and {url}")
    return template


def _template(text: str) -> str:
    if not 0 < len(text.strip()) <= 200 or re.search("[{}]", FIELD.sub("", text)):
        raise ValueError('write up to 200 characters, with fields of the body such as "{data.object.id}"')
    return text.strip()


Header = Annotated[HeaderName, AfterValidator(str.lower)]
Template = Annotated[str, AfterValidator(_template)]
JobName = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^\w[\w.:-]{0,199}$")]


class Scheme(Section):
    """How a provider signs its requests, and where it puts their ids and types."""

    header: Header
    algorithm: Annotated[Literal["sha1", "sha256", "sha512"], BeforeValidator(lower_case)] = "sha256"
    encoding: Annotated[Literal["hex", "base64"], BeforeValidator(lower_case)] = "hex"
    prefix: str = ""  # Before each signature in the header.
    signed: Annotated[str, AfterValidator(_signed)] = "{body}"
    timestamp_header: Header | None = None
    id_header: Header | None = None
    id: Template | None = None
    type_header: Header | None = None
    type: Template = "{type}"

    @model_validator(mode="after")
    def _signed_parts_are_there(self) -> Self:
        if ("{timestamp}" in self.signed) != bool(self.timestamp_header):
            raise ValueError("{timestamp} in `signed` and `timestamp_header` go together")
        if "{id}" in self.signed and not self.id_header:
            raise ValueError("{id} in `signed` needs `id_header`")
        return self


Provider = Literal["stripe", "github", "shopify", "slack", "twilio", "standard", "none"]
PROVIDERS: tuple[str, ...] = Provider.__args__  # type: ignore[attr-defined]


def _verify(value: Any) -> Any:
    if isinstance(value, Mapping | Scheme):
        return Scheme.model_validate(value)
    if lower_case(value) not in PROVIDERS:
        names = ", ".join(PROVIDERS[:-1])
        raise ValueError(
            f'write one of {names}, a table that describes an HMAC, or "none" to accept anything'
        )
    return lower_case(value)


def standard_key(secret: str) -> bytes:
    """Raises ValueError."""
    text = secret.removeprefix("whsec_").rstrip("=")
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


class Destination(Section):
    upstream: Name
    path: PlainTarget = ""


class Source(Section):
    verify: Annotated[Provider | Scheme, BeforeValidator(_verify)]
    secrets: Annotated[tuple[Secret, ...], Field(max_length=5)] = ()
    types: Annotated[
        tuple[Annotated[str, AfterValidator(type_pattern)], ...], Field(min_length=1, max_length=MAX_TYPES)
    ] = ("*",)
    job: JobName | None = None
    forward: Destination | None = None
    order_key: Template | None = None
    url: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^https?://[^\s?#]+$")] | None = (
        None
    )
    tolerance: Timeout = 300
    max_size: Annotated[Size, Field(ge=1, le=64 * 1024**2)] = 32 * 1024**2
    rate: RateText = "300000/m"

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.job or self.forward):
            raise ValueError("give it a `job` or a `forward`, or nothing would handle its webhooks")
        secrets = [secret.get_secret_value().strip() for secret in self.secrets]
        if (self.verify == "none") == bool(secrets) or not all(secrets):
            raise ValueError('`secrets` must have the provider\'s secret, unless verify = "none"')
        try:
            if self.verify == "standard" and not all(map(standard_key, secrets)):
                raise ValueError
        except ValueError:
            raise ValueError("a Standard Webhooks secret is whsec_ and then base64") from None
        return self


class EndpointsConfig(Section):
    publishers: tuple[CallerName, ...] = ()
    disable_after: Timeout = 5 * 86400
    give_up_after: Timeout = 3 * 86400
    timeout: Annotated[Timeout, Field(le=300)] = 15
    concurrency: PositiveCount = 4  # For each endpoint, over all senders.
    queue: Name = "default"
    allow_networks: Annotated[tuple[Network, ...], Field(max_length=1000)] = ()
    max_size: Annotated[Size, Field(ge=1, le=16 * 1024**2)] = 1024**2
    max_per_owner: PositiveCount = 10_000
    # Who is told that an endpoint has been disabled.
    job: JobName | None = None
    notify: Destination | None = None


class WebhooksConfig(Section):
    sources: dict[Name, Source] = {}
    endpoints: EndpointsConfig = EndpointsConfig()
    keep: Timeout = 30 * 86400
