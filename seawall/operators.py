"""Who may operate Seawall, and the record of what they did."""

from collections.abc import Iterable
from typing import Any

PERMISSION = "seawall.operate"


def is_operator(user: Any) -> bool:
    return bool(user and user.has_perm(PERMISSION))


def record(actor: str, action: str, target: str, ids: Iterable[object] = ()) -> None:
    """Note that `actor` did `action`, such as "cache.invalidate", to `target`."""
    from seawall.models import AuditRecord  # Apps import this module before the registry is ready.

    AuditRecord.add(actor, action, target, ids)
