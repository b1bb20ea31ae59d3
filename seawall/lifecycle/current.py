"""The lifecycle of this process. Only a server or `seawall services` has one, never another command."""

import os
import sys
import threading
from collections.abc import Iterable

from seawall.config import config
from seawall.lifecycle import events
from seawall.lifecycle.process import Lifecycle
from seawall.processes import configurations
from seawall.processes.descriptors import raise_descriptor_limit
from seawall.services import declarations
from seawall.services.declarations import Service

lifecycle: Lifecycle | None = None
_lock = threading.Lock()


def start(services: Iterable[Service], *, has_port: bool) -> Lifecycle:
    """Start the lifecycle, unless one is running. The readers of channels always run."""
    global lifecycle
    with _lock:
        if lifecycle is None or lifecycle.stopped.done():
            names = {service.name for service in services}
            mine = [it for it in declarations.services.values() if it.name in names or it.channel is not None]
            new = Lifecycle(mine, has_port=has_port)
            new.signals.chain()  # Install the signal handlers first, because a service may die at once.
            new.start()
            lifecycle = new
            if has_port and config().server.drain_delay and sys.modules.keys() & {"granian", "hypercorn"}:
                events.misfit(
                    problem="granian and hypercorn ignore server.drain_delay. Use uvicorn or gunicorn"
                )
            configurations.keep_announcing("web" if has_port else "services")
        return lifecycle


def start_web() -> Lifecycle:
    # A request that waits for an upstream has two sockets.
    raise_descriptor_limit(2 * max(config().server.max_waiting, config().server.max_connections) + 4096)
    return start(web_services(), has_port=True)


def web_services() -> list[Service]:
    in_web = config().services.in_web
    return [it for it in declarations.services.values() if in_web or it.channel is not None]


def _forget() -> None:
    global lifecycle, _lock
    lifecycle, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget)
