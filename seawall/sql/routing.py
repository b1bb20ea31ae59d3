"""Has Seawall read its own tables from the database that it writes to, whatever replicas a project has."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.core.signals import setting_changed
from django.db import router

from seawall.packages import is_our_label

_everything = ContextVar("seawall_reads_from_primary", default=False)


class PrimaryRouter:
    def db_for_read(self, model: Any, **hints: Any) -> str | None:
        ours = is_our_label(model._meta.app_label)
        return router.db_for_write(model, **hints) if ours or _everything.get() else None


@contextmanager
def primary() -> Iterator[None]:
    """For reads of the project's tables that must not lag, such as a user's permissions."""
    token = _everything.set(True)
    try:
        yield
    finally:
        _everything.reset(token)


def install(setting: str = "DATABASE_ROUTERS", **_: Any) -> None:
    if setting == "DATABASE_ROUTERS":
        if theirs := [each for each in router.routers if not isinstance(each, PrimaryRouter)]:
            router.routers = [PrimaryRouter(), *theirs]
        setting_changed.connect(install)
