"""Results and checkpoints as the row holds them: JSON with a version."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from jobs.config import config

VERSION = 1


def encode(value: Any) -> str:
    """Raises ValueError with the reason, which never shows the value."""
    if isinstance(value, Iterator):
        raise ValueError("it is an iterator, which may have no end")
    try:
        text = to_json({"v": VERSION, "value": value}, bytes_mode="base64", inf_nan_mode="strings")
    except Exception:  # It may run the value's own code.
        raise ValueError(f"JSON cannot hold this {type(value).__name__}") from None
    if len(text) > (largest := config().jobs.max_result_size):
        raise ValueError(f"it takes {len(text)} bytes, and jobs.max_result_size is {largest}")
    return text.decode()
