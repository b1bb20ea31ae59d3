"""Records events, and runs warm-ups and services in the test's own thread, where their errors are raised."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import TestCase, mock
from uuid import uuid4

from django.conf import settings
from django.test.utils import override_settings

from seawall import cancellation, packages
from seawall.config import config
from seawall.config.values import DurationLike
from seawall.errors import Cancelled, SeawallError
from seawall.services import declarations
from seawall.services.calls import call
from seawall.services.channel import Channel, Receiver
from seawall.services.declarations import Service
from seawall.telemetry import events

__all__ = ["OfflineMixin", "offline", "reading", "recording", "run_loop", "run_tick", "run_warm_ups"]


@contextmanager
def offline() -> Iterator[None]:
    """Keep Seawall off Redis and the broker, with empty caches, closed breakers and free limits."""
    memory = {
        "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
        "LOCATION": uuid4().hex,
        "KEY_FUNCTION": settings.CACHES.get(config().redis.alias, {}).get("KEY_FUNCTION"),
    }
    with ExitStack() as stack:
        # A change of this setting also drops all that the process has remembered.
        stack.enter_context(override_settings(CACHES={**settings.CACHES, config().redis.alias: memory}))
        if packages.is_installed("jobs"):
            stack.enter_context(mock.patch("jobs.celery.publishing.app", None))
        yield


class OfflineMixin(TestCase):
    """Runs each test of a Django `TestCase` inside `offline()`. List it before that class."""

    def run(self, result: Any = None) -> Any:
        with offline():
            return super().run(result)


@contextmanager
def recording() -> Iterator[list[tuple[str, Mapping[str, Any]]]]:
    """Collect the name and fields of each event emitted during the block."""
    seen: list[tuple[str, Mapping[str, Any]]] = []

    def record(event: events.Event, fields: Mapping[str, Any]) -> None:
        seen.append((event.name, fields))

    events.listen(record)
    try:
        yield seen
    finally:
        events.stop_listening(record)


def run_warm_ups() -> None:
    """Run each warm-up once, in order."""
    for warm_up in declarations.warm_ups:
        call(warm_up.function, timeout=warm_up.timeout)


def run_tick(service: str | Callable[..., Any]) -> None:
    """Run one tick of a service, given by its name or its function. A singleton needs no lease."""
    found = _find(service)
    if found.every is None:
        raise SeawallError(f"{found.name} has no `every`. Use {'run_loop' if found.is_loop else 'reading'}.")
    call(found.function, timeout=found.timeout, late_fails=True)


def run_loop(service: str | Callable[..., Any], duration: DurationLike) -> None:
    """Run a loop for that long, and then cancel it. One that ends sooner fails, as it would have died."""
    found = _find(service)
    if not found.is_loop:
        raise SeawallError(f"{found.name} is no loop. Use {'run_tick' if found.every else 'reading'}.")
    with cancellation.after(duration):
        try:
            call(found.function)
        except Cancelled:
            if not cancellation.cancelled():
                raise
        if not cancellation.cancelled():
            raise SeawallError(f"{found.name} returned, but a loop must run until it is cancelled.")


@contextmanager
def reading(channel: Channel[Any]) -> Iterator[None]:
    """Let the block put items into the channel. As it ends, they go through the channel's service."""
    reader = next((it for it in declarations.services.values() if it.channel is channel), None)
    if reader is None:
        raise SeawallError("No service reads this channel. Declare one with @service(channel=...).")
    receiver = Receiver(channel)
    receiver.open(reader.name)
    try:
        yield
        receiver.close()
        while items := receiver.take(reader.batch or 1):
            argument = items if reader.batch else items[0]
            call(reader.function, argument, timeout=reader.timeout, late_fails=True)
    finally:
        receiver.close()
        receiver.discard()


def _find(service: str | Callable[..., Any]) -> Service:
    for declared in declarations.services.values():
        if service in (declared.name, declared.function):
            return declared
    raise SeawallError(f"{service!r} is no service. Declared: {', '.join(declarations.services) or 'none'}.")
