"""Lets a shutdown wait for, name and cancel a body that is on its way in or out."""

from collections.abc import Awaitable
from typing import TypeVar

from seawall.cancellation.interrupts import interruptible
from seawall.cancellation.scopes import Scope
from seawall.http.front import Head
from seawall.lifecycle.requests import Request, in_progress

T = TypeVar("T")


async def until_shutdown(head: Head, transfer: Awaitable[T]) -> T:
    """Raises `Cancelled` when a shutdown has no more time for it."""
    with Scope() as scope:
        in_progress[scope] = Request(head.method, head.path, scope, head)
        try:
            return await interruptible(transfer)
        finally:
            del in_progress[scope]
