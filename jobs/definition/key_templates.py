"""Keys such as "tenant:{tenant_id}", which a job's arguments fill in."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from string import Formatter
from typing import Any

from jobs.definition.options import MAX_KEY_LENGTH
from jobs.errors import JobError
from seawall.formatting import one_line


def check(option: str, template: str, parameters: Collection[str]) -> None:
    """For a key in `@job`, where braces can only be meant for arguments."""
    if (fields := _fields(template)) is None or not fields <= {*parameters}:
        raise JobError(
            f"between braces, `{option}` takes only the name of an argument "
            f"({', '.join(parameters) or 'it has none'})."
        )


def filled(template: str, parameters: Collection[str], arguments: Callable[[], Mapping[str, Any]]) -> str:
    """A key from `using` may be made of users' text, so braces that name no argument stay as they are."""
    if (fields := _fields(template)) and all(field in parameters for field in fields):
        return fitted(template.format_map({field: str(arguments()[field]) for field in fields}))
    return template


def fitted(key: str) -> str:
    key = one_line(key)
    if 0 < len(key) <= MAX_KEY_LENGTH:
        return key
    return f"{key[:150]}#{hashlib.sha256(key.encode()).hexdigest()}"


@lru_cache(maxsize=1024)
def _fields(template: str) -> frozenset[str] | None:
    try:
        parts = list(Formatter().parse(template))
    except ValueError:
        return None
    return (
        None
        if any(any(part[2:]) for part in parts)
        else frozenset(it[1] for it in parts if it[1] is not None)
    )
