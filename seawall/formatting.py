"""Times, counts and text as the admin, the commands and the log show them."""

import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.utils.timezone import localtime, now

RECENT_TEXT = "in the last 5 minutes"
NO_WORKER = "No worker is running. Start one with `seawall up` or `celery -A project worker`."


def one_line(text: str) -> str:
    """Escape control characters, so that users' text cannot forge a log line or steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shorten(text: str, max_length: int) -> str:
    """Text that had to be cut ends in three dots."""
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."


def excerpt(body: bytes | memoryview, size: int) -> str:
    """The start of a body as text. A byte that is not UTF-8 is shown as an escape, as is NUL."""
    text = bytes(body[:size]).decode(errors="backslashreplace").replace("\0", "\\x00")
    return f"{text}\n({len(body):,} bytes in all)" if len(body) > size else text


def ago(moment: datetime | None) -> str:
    return f"{span(max(1, (now() - moment).total_seconds() // 1))} ago" if moment else "none is known"


def timestamp(moment: datetime) -> str:
    """In the current time zone, which it names."""
    return f"{localtime(moment):%Y-%m-%d %H:%M:%S %Z}"


def span(seconds: float) -> str:
    if seconds < 1:
        return f"{max(0, seconds) * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (rest, "s")]
    first = next(index for index, (amount, _) in enumerate(parts) if amount)
    return " ".join(f"{amount} {unit}" for amount, unit in parts[first : first + 2] if amount)


def number(count: int, or_more: bool = False) -> str:
    return f"{count:,}{'+' if or_more else ''}"


def plural(count: int, noun: str, or_more: bool = False) -> str:
    return f"{number(count, or_more)} {noun if count == 1 and not or_more else many(noun)}"


def many(noun: str) -> str:
    return f"{noun[:-1]}ies" if noun.endswith("ry") else f"{noun}s"


def either(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} or {last}" if others else last


def as_json(value: Any) -> str:
    # A lone surrogate cannot be sent as UTF-8, so it goes back to being an escape.
    return json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode()
