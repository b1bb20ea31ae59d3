"""Which background processes are alive. These are rows, so the answer holds while Redis is down."""

import os
import socket
from datetime import timedelta
from typing import TYPE_CHECKING

from django.db.models.functions import Now

if TYPE_CHECKING:
    from django.db.models import QuerySet

    from seawall.models import Presence

ANNOUNCE_EVERY = 5.0
PRESENT_FOR = timedelta(seconds=30)


def announce(role: str, queues: list[str] | None = None, trouble: str = "") -> None:
    """Say that this process is alive. Call it every `ANNOUNCE_EVERY` seconds."""
    me = _this_process(role)
    if not _rows().filter(**me).update(last_seen=Now(), queues=queues, trouble=trouble):
        _rows().filter(last_seen__lt=Now() - PRESENT_FOR).delete()  # Killed processes never withdraw.
        _rows().create(**me, last_seen=Now(), queues=queues, trouble=trouble)


def withdraw(role: str) -> None:
    _rows().filter(**_this_process(role)).delete()


def present(role: str, *, here: bool = False) -> list["Presence"]:
    """The processes seen within `PRESENT_FOR`, latest first; with `here`, only those of this host."""
    rows = _rows().filter(role=role, last_seen__gte=Now() - PRESENT_FOR)
    if here:
        rows = rows.filter(host=socket.gethostname())
    return list(rows.order_by("-last_seen"))


def _this_process(role: str) -> dict[str, str | int]:
    return {"role": role, "host": socket.gethostname(), "pid": os.getpid()}


def _rows() -> "QuerySet[Presence]":
    from seawall.models import Presence  # Apps import this module before the registry is ready.

    return Presence.objects.all()
