"""State that belongs to one process: made on first use, and never inherited through a fork."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from django.core.signals import setting_changed

T = TypeVar("T")


class per_process(Generic[T]):
    """Turns a factory into the accessor of its one result in this process.

    A forked child builds its own, because the parent's threads are gone there and its sockets are
    shared. A test that overrides the settings gets a new one too, and the old one's `close()`, if it
    has one, is called.
    """

    value: T | None
    _lock: threading.RLock

    def __init__(self, build: Callable[[], T]) -> None:
        self._build = build
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        setting_changed.connect(self._setting_changed)

    def __call__(self) -> T:
        value = self.value
        if value is None:
            with self._lock:
                if self.value is None:
                    self.value = self._build()
                value = self.value
        return value

    def reset(self) -> None:
        with self._lock:
            old, self.value = self.value, None
        if close := getattr(old, "close", None):
            close()

    def _forget(self) -> None:
        self.value = None
        self._lock = threading.RLock()

    def _setting_changed(self, setting: str, **_: Any) -> None:
        if setting in {"SEAWALL", "CACHES"}:
            self.reset()


def start_thread(name: str, target: Callable[[], object]) -> threading.Thread:
    """Start a thread that does not keep the process alive."""
    thread = threading.Thread(target=target, name=f"seawall-{name}", daemon=True)
    thread.start()
    return thread
