"""Reads JSON that a person or a client wrote. Each refusal is a ValueError that names the cause."""

import json
import math
import re
from typing import Any

MAX_JSON_DEPTH = 64

_TOO_DEEP = f"The JSON is nested more than {MAX_JSON_DEPTH} deep."
_PLAIN_WORDS = re.compile(r"(?!(true|false|null|none|nan|infinity)$)[^\W\d][\w .@/+-]*", re.IGNORECASE)


def json_object(text: str | bytes) -> dict[str, Any]:
    """Nothing counts as an empty object. Bytes may be UTF-8, or the UTF-16 that PowerShell saves."""
    document = json_value(text, empty="{}")
    if not isinstance(document, dict):
        raise ValueError('Write a JSON object with a name for each value, such as {"order_id": 7}.')
    return document


def typed_value(text: str) -> Any:
    """Any JSON value, or plain words as text. What looks like a slip in JSON is refused, and not guessed."""
    try:
        return json_value(text)
    except ValueError as error:
        if _PLAIN_WORDS.fullmatch(words := text.strip()):
            return words
        raise ValueError(f'{error} Write JSON such as {{"ok": true}}, 7 or "text".') from None


def json_value(text: str | bytes, empty: str = "null") -> Any:
    try:
        if isinstance(text, bytes):
            text = text.decode(json.detect_encoding(text))
        document = json.loads(text.removeprefix("\ufeff").strip() or empty)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"This is not JSON: {error}.") from None
    except UnicodeError:
        raise ValueError("The JSON is not UTF-8 text.") from None
    except ValueError:
        raise ValueError("The JSON has a number that is too long.") from None
    _check(document, MAX_JSON_DEPTH)
    return document


def _check(value: Any, levels_left: int) -> None:
    if isinstance(value, dict | list):
        if not levels_left:
            raise ValueError(_TOO_DEEP)
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(part, levels_left - 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("The JSON has a number that is not finite.")
    elif isinstance(value, str):
        try:
            value.encode()
        except UnicodeError:
            raise ValueError("The JSON has text with half of a surrogate pair.") from None
