"""What the probes are told about this process's lifecycle."""

import threading

from django.core import mail

from seawall.config import config
from seawall.health_checks import CheckFailed, check
from seawall.lifecycle import current
from seawall.processes.state import per_process
from seawall.services import declarations, heartbeat

_serving = per_process(threading.Event)


def declare() -> None:
    check("warm_up", tags=["startup", "ready"], instant=True)(warmed_up)
    check("draining", instant=True)(not_draining)
    # Services that run elsewhere are looked up in the database.
    check("services", critical=False, instant=config().services.in_web)(services_are_healthy)


def note_probe() -> None:
    """A process that is probed over HTTP is a server, so it ought to have a lifecycle."""
    if not hasattr(mail, "outbox"):  # Only tests have an outbox, and they start no lifecycle.
        _serving().set()


def warmed_up() -> None:
    if current.lifecycle is not None and (why := current.lifecycle.host.not_ready):
        raise CheckFailed(why)


def not_draining() -> None:
    if current.lifecycle is not None and current.lifecycle.draining:
        raise CheckFailed("This process is shutting down.")


def services_are_healthy() -> None:
    troubles = _never_started() if current.lifecycle is None else current.lifecycle.host.troubles()
    if not config().services.in_web:
        elsewhere = [service.name for service in declarations.services.values() if service.channel is None]
        troubles += [
            f"{name} is stalled, or no `seawall services` runs it." for name in heartbeat.missing(elsewhere)
        ]
    if troubles:
        raise CheckFailed(" ".join(troubles))


def _never_started() -> list[str]:
    names = [it.name for it in declarations.warm_ups] + [it.name for it in current.web_services()]
    if not names or not _serving().is_set():
        return []
    return [
        "This server starts no warm-ups or services: wrap its application in seawall.lifecycle.asgi or "
        f"seawall.lifecycle.wsgi. Not running: {', '.join(names)}."
    ]
