"""Identifies the caller of a request in a way that is the same in every process."""

from typing import Any

from seawall.http.layers import ViewCall


def caller_of(call: ViewCall) -> str | None:
    """The authenticated user, as text. None if there is none, or nothing to know it by."""
    user: Any = getattr(call.request, "user", None)
    if not getattr(user, "is_authenticated", False):
        return None
    if getattr(user, "pk", None) is None and _is_nameless(user):
        return None
    return f"{user.__class__.__name__}:{identity(user)}"


def identity(value: Any) -> Any:
    """`value` as plain data. A row is known by its primary key, since two may print alike."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [identity(part) for part in value]
    if isinstance(value, dict):
        return {str(name): identity(part) for name, part in value.items()}
    if getattr(value, "pk", None) is not None:
        return identity(value.pk)
    if _is_nameless(value):
        raise TypeError(f"A {value.__class__.__name__} cannot tell callers apart. Return its id instead.")
    return str(value)


def _is_nameless(value: Any) -> bool:
    """Its `str` is only a memory address, which differs between requests and may be reused."""
    kind = value.__class__
    return kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__
