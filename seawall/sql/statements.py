"""Classifies SQL statements by their text."""

import re

_SKIPPED = r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*+"
_CONTROL = re.compile(_SKIPPED + r"(?:savepoint|release|rollback|commit|end|abort)\b", re.I | re.S)
_READ = re.compile(
    _SKIPPED + r"(?:select|values|table|show|explain|pragma|set|begin|start|declare|fetch|close)\b",
    re.I | re.S,
)
_WITH = re.compile(_SKIPPED + r"with\b", re.I | re.S)
_EXPLAIN = re.compile(_SKIPPED + r"explain\b", re.I | re.S)
_CHANGE = re.compile(r"\b(?:insert|update|delete|into)\b", re.I)
_PROCEDURE = re.compile(_SKIPPED + r"(?:call|do)\b", re.I | re.S)
_LATER_COMMIT = re.compile(r";\s*commit\b", re.I)
_REVERSED_CALL = re.compile(r'\(\s*"?(\w+)')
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
    """True when in doubt. The text cannot tell whether a function that it calls writes."""
    if not isinstance(sql, str):
        return True
    if ";" in sql and len(parts := _QUOTED.sub(" ", sql).split(";")) > 1:
        return any(may_write(part) for part in parts if part.strip())
    if _WITH.match(sql) or _EXPLAIN.match(sql):
        return _CHANGE.search(_QUOTED.sub(" ", sql)) is not None
    if not _READ.match(sql):
        return not ends_work(sql)
    selects_into = "INTO" in sql or "into" in sql  # Searching every query with a pattern would be slow.
    return selects_into and _CHANGE.search(_QUOTED.sub(" ", sql)) is not None


def may_commit_in_parts(sql: object) -> bool:
    return isinstance(sql, str) and bool(_PROCEDURE.match(sql) or _LATER_COMMIT.search(sql))


def called_names(sql: str) -> set[str]:
    """Each word before a parenthesis, in lower case. Among them are the functions that it calls."""
    # A pattern that starts with a fixed character is many times faster, so the text is read backwards.
    return {name[::-1].lower() for name in set(_REVERSED_CALL.findall(sql[::-1]))}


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
