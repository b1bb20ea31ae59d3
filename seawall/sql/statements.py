"""Classifies SQL statements by their text."""

import re
from enum import IntEnum
from functools import lru_cache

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
_LITERAL = re.compile(r"""\b[eE]'(?:[^'\\]|\\.)*+'|'[^']*'|("[^"]*")|--[^\n]*|/\*.*?\*/""", re.S)
# Jobs keep their own prepared statements, which are named after their text.
_LEAVES_NOTHING = re.compile(
    r"[\s(]*+(?:$|(?:select|insert|update|delete|replace|merge|with|values|table|show|explain|execute|lock"
    r"|begin|start|savepoint|release|rollback|commit|end|abort|fetch|move|close|notify|truncate|copy"
    r"|set\s+(?:local|transaction|constraints))\b|(?:prepare|deallocate)\s+seawall_)"
)
_SESSION_FUNCTIONS = re.compile(r"pg_(?:try_)?advisory_lock(?:_shared)?|setseed|get_lock")
_TEMPORARY = re.compile(r"\binto\s+(?:(?:local|global)\s+)?temp(?:orary)?\s|\bpg_temp\b")
_SET_CONFIG = re.compile(r'\bset_config"?\s*\((?![^()]*,\s*true\s*\))')
_SET_LOCAL = re.compile(r"\bset\s+local\b|\bset_config\b")
_MAX_REMEMBERED_LENGTH = 4096


class Lasts(IntEnum):
    """How long a statement's changes to its session stay in force."""

    STATEMENT = 0
    TRANSACTION = 1
    SESSION = 2


def session_effect(sql: str) -> tuple[Lasts, frozenset[str]]:
    """Return how long the statement's effect on the session lasts, and the names of what it may call.

    When in doubt, the longer effect is returned. The text cannot tell what the called functions do.
    """
    return (_session_effect if len(sql) > _MAX_REMEMBERED_LENGTH else _remembered_effect)(sql)


def _session_effect(sql: str) -> tuple[Lasts, frozenset[str]]:
    if "'" in sql or "--" in sql or "/*" in sql:
        sql = _LITERAL.sub(lambda found: found[1] or " ", sql)
    sql = sql.lower()
    called = frozenset(called_names(sql))
    configures = "set_config" in called
    if (
        not all(map(_LEAVES_NOTHING.match, sql.split(";")))
        or any(map(_SESSION_FUNCTIONS.fullmatch, called))
        or ("temp" in sql and _TEMPORARY.search(sql))
        or (configures and _SET_CONFIG.search(sql))
    ):
        return Lasts.SESSION, called
    is_local = (configures or "local" in sql) and _SET_LOCAL.search(sql)
    return Lasts.TRANSACTION if is_local else Lasts.STATEMENT, called


_remembered_effect = lru_cache(maxsize=512)(_session_effect)


def ends_work(sql: object) -> bool:
    """Whether it commits, undoes or marks work. Cleaning up after a cancellation needs these."""
    return isinstance(sql, str) and _CONTROL.match(sql) is not None


def may_write(sql: object) -> bool:
    """Return whether the statement may write, or True when in doubt. Called functions are not considered."""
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
