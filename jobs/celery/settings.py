"""Keeps the site's Celery settings, which are meant for its plain tasks, from changing how jobs run."""

from typing import Any

from celery import Celery, Task
from kombu.serialization import registry  # type: ignore[attr-defined]  # Not in celery-types.

# A frozen Redis answers nothing and closes nothing. A worker would wait for it even after a failover.
REDIS_TIMEOUT = 5.0
SOCKET_TIMEOUTS = ("socket_timeout", "socket_connect_timeout")

_FIXED = {
    "rate_limit": None,
    "time_limit": None,
    "soft_time_limit": None,
    "autoretry_for": (),
    "ignore_result": True,
    "store_errors_even_if_ignored": False,
    # This keeps a busy worker from reserving a message that an idle one could run. The row gives durability.
    "acks_late": True,
    "acks_on_failure_or_timeout": True,
    "acks_on_failure": True,
    "acks_on_timeout": True,
    "reject_on_worker_lost": False,
    "retry_on_worker_lost": False,
}


class OwnTask(Task):  # type: ignore[type-arg]
    """The base of Seawall's tasks, in place of the site's task class."""

    @classmethod
    def on_bound(cls, app: Celery) -> None:
        """Celery calls it once it has applied the site's defaults and annotations."""
        for name, value in _FIXED.items():
            setattr(cls, name, value)


def serializer(app: Celery) -> str | None:
    """The name of a serializer whose messages the site's workers accept. None if there is none."""
    accepted = app.conf.accept_content
    names = [registry.type_to_name.get(each, each) for each in accepted or ["json"]]
    usable = [name for name in names if name in registry.name_to_type and name != "raw"]
    return next((name for name in ("json", app.conf.task_serializer, *usable) if name in usable), None)


def bound_redis_waits(app: Celery) -> None:
    """Give a worker's connections to a Redis broker the timeouts that the site has not chosen."""
    if app.connection_for_read().transport.driver_type != "redis":
        return
    timeouts = dict.fromkeys(SOCKET_TIMEOUTS, REDIS_TIMEOUT)
    # In place, because a new value would lose to one that has the prefix of the site's namespace.
    options: dict[str, Any] = app.conf.broker_transport_options
    options |= timeouts | {"health_check_interval": REDIS_TIMEOUT} | options
    if options.get("sentinel_kwargs") is not None:  # Without these, the sentinels get the options above.
        options["sentinel_kwargs"] = timeouts | options["sentinel_kwargs"]
