"""Keeps what JSON loses of an argument: the time zone of a time, and that a sequence was a tuple.

These details are stored beside the argument, as a tree of the same shape.
"""

import copy
import dataclasses
import re
from collections import deque
from collections.abc import Callable
from datetime import datetime, time, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

from django.utils.functional import Promise
from pydantic import BaseModel
from pydantic_core import to_json

_SCALARS = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS = (list, tuple, deque, set, frozenset)
_WAS_A_TUPLE = "tuple"  # No step to a part has this name.
_FIXED_OFFSET = "+"
_FOLD = " fold"  # The second of two equal readings, when the clocks go back.


class UnnamedZone(ValueError):
    pass


def with_plain_text(value: Any) -> Any:
    """`value`, with lazy text such as `gettext_lazy` in the language that is active now."""
    if isinstance(value, Promise) and hasattr(value, "casefold"):
        return str(value)
    return _map(value, lambda _, part: with_plain_text(part))


def is_json(value: Any, sequences: tuple[type, ...] = (list,)) -> bool:
    """Whether it is made only of JSON's own types. This is much quicker than looking for what is `lost`."""
    kind = type(value)
    if kind is dict:
        return all(type(key) is str and is_json(part, sequences) for key, part in value.items())
    return all(is_json(part, sequences) for part in value) if kind in sequences else kind in _SCALARS


def lost(given: Any, loaded: Any) -> Any:
    """The details that `restore` needs to make `loaded` like `given`. Empty if there are none."""
    if isinstance(given, datetime | time):
        return _zone(given) + (_FOLD if given.fold else "") if isinstance(loaded, datetime | time) else ""
    theirs = _parts(loaded)
    details = {
        step: found
        for step, part in _parts(given).items()
        if type(part) not in _SCALARS and step in theirs and (found := lost(part, theirs[step]))
    }
    if type(given) is tuple and type(loaded) is list:
        details[_WAS_A_TUPLE] = True
    return details


def restore(value: Any, details: Any) -> Any:
    """Details that no longer fit are ignored, because the annotation may have changed since."""
    if not details:
        return value
    if isinstance(details, str):
        return _in_zone(value, details) if isinstance(value, datetime | time) else value
    value = _map(value, lambda step, part: restore(part, details.get(step)))
    return tuple(value) if _WAS_A_TUPLE in details and type(value) is list else value


def _zone(moment: datetime | time) -> str:
    zone = moment.tzinfo
    if zone is None:
        return ""
    if isinstance(zone, ZoneInfo) and zone.key:
        return zone.key
    if zone.utcoffset(None) is not None:
        return _FIXED_OFFSET
    if file := re.fullmatch(r"tzfile\('(?:.*/zoneinfo/)?([^/].*)'\)", repr(zone)):  # From dateutil.
        return file[1]
    # Arithmetic never changes the offset of a pytz time, so a fixed one behaves the same.
    seasons = (timedelta(days=days) for days in (91, 182, 273))
    if isinstance(moment, datetime) and all(
        (moment + it).utcoffset() == moment.utcoffset() for it in seasons
    ):
        return _FIXED_OFFSET
    raise UnnamedZone


def _in_zone(moment: datetime | time, detail: str) -> datetime | time:
    name, zone = detail.removesuffix(_FOLD), moment.tzinfo
    if name == _FIXED_OFFSET:
        zone = None if (offset := moment.utcoffset()) is None else timezone(offset)
    elif name:
        zone = ZoneInfo(name)
    return moment.replace(tzinfo=zone, fold=int(detail.endswith(_FOLD)))


def _parts(value: Any) -> dict[str, Any]:
    parts: dict[str, Any] = {}

    def note(step: str, part: Any) -> Any:
        parts[step] = part
        return part

    _map(value, note)
    return parts


def _map(value: Any, change: Callable[[str, Any], Any]) -> Any:
    """Apply `change` to each part and the step that leads to it. `value` is copied if a part changes."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, dict):
        pairs = [(change(f":{_step(key)}", key), change(f".{_step(key)}", it)) for key, it in value.items()]
        if all(new[0] is old[0] and new[1] is old[1] for new, old in zip(pairs, value.items(), strict=True)):
            return value
        changed = copy.copy(value)
        changed.clear()
        for key, part in pairs:
            changed[key] = part
        return changed
    if kind in _COLLECTIONS or (isinstance(value, tuple) and hasattr(value, "_make")):
        unordered = isinstance(value, set | frozenset)
        parts = [change(f":{_step(it)}" if unordered else str(at), it) for at, it in enumerate(value)]
        if all(new is old for new, old in zip(parts, value, strict=True)):
            return value
        return getattr(kind, "_make", kind)(parts)
    if isinstance(value, BaseModel):
        names = list(kind.model_fields)
    else:
        names = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    changed = value
    for name in names:
        if (new := change(f".{name}", old := getattr(value, name, None))) is not old:
            changed = copy.copy(value) if changed is value else changed
            object.__setattr__(changed, name, new)  # It may be frozen.
    return changed


def _step(key: Any) -> str:
    """Names a key or a member of a set in the same way before and after it is stored."""
    return key if type(key) is str else to_json(key, bytes_mode="base64", serialize_unknown=True).decode()
