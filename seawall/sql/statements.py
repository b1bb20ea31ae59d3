"""Classifies SQL statements by their text."""

import re

_SKIPPED = r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*+"
_CONTROL = re.compile(_SKIPPED + r"(?:savepoint|release|rollback|commit|end|abort)\b", re.I | re.S)
_READ = re.compile(
    _SKIPPED + r"(?:select|values|table|show|explain|pragma|set|begin|start|declare|fetch|close)\b",
    re.I | re.S,
)
_WITH = re.compile(_SKIPPED + r"with\b", re.I | re.S)
_CHANGE = re.compile(r"\b(?:insert|update|delete|merge|replace)\b", re.I)
_RETURNING = re.compile(r"\breturning\b", re.I)
_IMMEDIATE = re.compile(_SKIPPED + r"begin\s+immediate\b", re.I | re.S)
_LOCKING = re.compile(
    _SKIPPED + r"(?:begin\s+(?:immediate|exclusive)|insert|update|delete|replace|create|alter|drop)\b",
    re.I | re.S,
)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/""", re.S)
_CHANGE_CLAUSE = re.compile(r"\b(?:insert|update|delete|replace\s+into)\b", re.I)


def ends_work(sql: object) -> bool:
    """Whether it commits, undoes or marks work. Cleaning up after a cancellation needs these."""
    return isinstance(sql, str) and _CONTROL.match(sql) is not None


def may_write(sql: object) -> bool:
    """True when in doubt. A function that writes from inside a SELECT is not detected."""
    if not isinstance(sql, str):
        return True
    return _CHANGE.search(sql) is not None if _WITH.match(sql) else _READ.match(sql) is None


def returns_rows(sql: object) -> bool:
    return _RETURNING.search(str(sql)) is not None


def takes_write_lock(sql: object) -> bool:
    """Whether SQLite needs its write lock for it. False when in doubt, so that no read queues."""
    if not isinstance(sql, str):
        return False
    if _WITH.match(sql):
        return _CHANGE_CLAUSE.search(_QUOTED.sub(" ", sql)) is not None
    return _LOCKING.match(sql) is not None


def begins_immediate(sql: str) -> bool:
    return _IMMEDIATE.match(sql) is not None
