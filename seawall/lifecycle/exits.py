"""Ways to exit despite hung executor threads, which run async code and which Python joins at exit."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from seawall.internals.cpython import register_before_join


def before_joining(action: Callable[[], object]) -> None:
    """Run `action` as Python begins to exit, or now if it has begun. `atexit` comes only after the join."""
    try:
        register_before_join(action)
    except RuntimeError:
        action()


def at_once(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)
