"""The kinds of value that settings and decorators accept."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from django.utils.dateparse import parse_duration
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    StrictInt,
    StringConstraints,
    field_validator,
)

DurationLike: TypeAlias = float | str | timedelta

MAX_DURATION = 10 * 366 * 86400
MAX_SECRET_LENGTH = 65536

_SECONDS_IN = {
    name: length
    for names, length in [
        ("ms msec millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
    ]
    for name in names.split()
}
_BYTES_IN = {"": 1} | {
    name: 1024**power
    for power, names in enumerate(
        [
            "b byte bytes",
            "k kb ki kib kilobyte kilobytes",
            "m mb mi mib megabyte megabytes",
            "g gb gi gib gigabyte gigabytes",
        ]
    )
    for name in names.split()
}
# This matches the placeholders of shells, Compose, CI, Jinja, Helm, Postman, Windows and Python, and
# "<your-token>" copied from a manual. Seawall fills in none of them.
_FOREIGN_PLACEHOLDER = re.compile(
    r"\$\{[^}]+\}|\$\(\w+\)|\{\{[^{}]+\}\}|%\(\w+\)s|(?:^|[\s/])(?:\$[A-Z_]{3}[A-Z0-9_]*|\$env:\w+|%[A-Z_]{3,}%|<[\w:-]+>)(?:$|/)"
)
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_AMOUNT = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")


class Section(BaseModel):
    """A table of the configuration."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    @field_validator("*", mode="before")
    @classmethod
    def _no_foreign_placeholders(cls, value: Any) -> Any:
        items = list(value.values()) if isinstance(value, Mapping) else value
        texts = items if isinstance(items, list | tuple) else [items]
        if any(isinstance(text, str) and _FOREIGN_PLACEHOLDER.search(text) for text in texts):
            raise ValueError(  # It does not quote the value, which may be a secret.
                'placeholders such as ${NAME} are not filled in; for a secret write { env = "NAME" }, with '
                "the whole value in that variable, and for a part of a path write {name}"
            )
        return value


def seconds(value: object) -> float:
    """Read a duration: seconds, a `timedelta`, or text such as "500ms", "5 minutes" or "1h30m"."""
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        length = value
    elif isinstance(value, timedelta):
        length = value.total_seconds()
    elif isinstance(value, str):
        length = _read_duration(value)
    else:
        length = math.nan
    if not 0 <= length <= MAX_DURATION:
        raise ValueError(
            f"{value!r:.60} is not a duration from zero to ten years; "
            'write seconds, or text such as "500ms", "5m" or "1h30m"'
        )
    return float(length)


def seconds_left(value: object) -> float:
    """Like `seconds`, for the time until a moment. It is zero if that moment has passed."""
    length = value.total_seconds() if isinstance(value, timedelta) else value
    return 0.0 if isinstance(length, (int, float)) and -math.inf < length < 0 else seconds(value)


def duration_text(duration: float) -> str:
    """Such as "1h30m", which `seconds` reads back."""
    rest, text = round(duration * 1_000_000), ""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        count, rest = divmod(rest, length * 1_000_000)
        text += f"{count}{unit}" if count else ""
    return text + (f"{rest / 1_000_000:f}".rstrip("0").rstrip(".") + "s" if rest else "")


@lru_cache(maxsize=256)
def _read_duration(text: str) -> float:
    text = text.strip().lower()
    if len(text) > 100:
        return math.nan
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(r"p[0-9t].*|[0-9]+:[0-5][0-9]:[0-5][0-9]", text):  # ISO 8601, or a clock's form.
        with suppress(OverflowError):
            if not text.endswith("t") and (parsed := parse_duration(text.upper())) is not None:
                return parsed.total_seconds()
    text = re.sub(r"(?<=[a-z])(?:,? and |, ?)(?=[0-9])", " ", text)
    if not text or _AMOUNT.sub("", text):
        return math.nan
    return sum(float(number) * _SECONDS_IN.get(unit, math.nan) for number, unit in _AMOUNT.findall(text))


def size(value: object) -> int:
    """Read a size: bytes, or text such as "512KB" or "64 MiB". A kilobyte is 1,024 bytes."""
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    match = (
        re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", value.strip().lower()) if isinstance(value, str) else None
    )
    if match is None or match[2] not in _BYTES_IN:
        raise ValueError(f'{value!r:.60} is not a size; write bytes, or text such as "512KB" or "64MB"')
    return int(float(match[1]) * _BYTES_IN[match[2]])


def _secret(value: Any) -> Any:
    if isinstance(value, str | SecretStr):
        return value
    # A secret that came from a file usually ends in a line break that is no part of it.
    match dict(value) if isinstance(value, Mapping) and len(value) == 1 else None:
        case {"env": str(name)}:
            if found := os.environ.get(name, "").strip():
                return found
            raise ValueError(f"the environment variable {name} is empty or not set; set it before starting")
        case {"file": str() | Path() as path}:
            if found := _read_secret(Path(os.path.expanduser(path))).strip():
                return found
            raise ValueError(f"the file {path} is empty")
    raise ValueError('write text in quotes, { env = "NAME" } or { file = "/run/secrets/name" }')


def _read_secret(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_SECRET_LENGTH + 1)
    except OSError as error:
        raise ValueError(f"cannot read the file {path}: {error.strerror}") from None
    except UnicodeError:  # Its own message would quote a byte of the secret.
        raise ValueError(f"the file {path} is not UTF-8 text") from None
    if "\0" in text:  # UTF-16 without a BOM.
        raise ValueError(f"the file {path} is not UTF-8 text")
    if len(text) > MAX_SECRET_LENGTH:
        raise ValueError(f"the file {path} has more than {MAX_SECRET_LENGTH} characters")
    return text


def text_or_secret(value: Any) -> str | SecretStr:
    """Keep text in quotes as it is, and read `{ env = … }` or `{ file = … }` as a secret."""
    found: str | SecretStr = _secret(value)
    return SecretStr(found) if isinstance(value, Mapping) and isinstance(found, str) else found


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def revealed(value: str | SecretStr) -> str:
    return value.get_secret_value() if isinstance(value, SecretStr) else value


Duration = Annotated[float, BeforeValidator(seconds)]
Timeout = Annotated[Duration, Field(gt=0)]
Size = Annotated[int, BeforeValidator(size)]
Count = Annotated[StrictInt, Field(ge=0, le=1_000_000)]
PositiveCount = Annotated[StrictInt, Field(ge=1, le=1_000_000)]
Ratio = Annotated[float, Field(ge=0, le=1, strict=True)]
Status = Annotated[StrictInt, Field(ge=100, le=599)]
Secret = Annotated[SecretStr, BeforeValidator(_secret)]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]
HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]{1,128}$")]
