"""Settings and decorators that contradict each other."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core import checks
from django.db import connections

from inbound.deadlines import Deadline
from inbound.idempotency.decorator import Idempotent
from inbound.limits.decorator import ConcurrencyLimit
from seawall.config import config
from seawall.http.layers import Layer, view_class
from seawall.http.routes import Route, routes
from seawall.limits.thread_budget import ThreadBudget

PROBLEMS = "seawall.problems.ProblemMiddleware"
AUTHENTICATION = "django.contrib.auth.middleware.AuthenticationMiddleware"
SESSIONS = "django.contrib.sessions.middleware.SessionMiddleware"


def _warning(number: int, message: str, hint: str, obj: Any = None) -> checks.CheckMessage:
    return checks.Warning(message, hint=hint, obj=obj, id=f"seawall_inbound.W{number:03}")


@checks.register()
def middleware_is_in_order(**_: Any) -> list[checks.CheckMessage]:
    middleware = list(settings.MIDDLEWARE)
    found = []
    if PROBLEMS in middleware[:-1]:
        message = (
            f"{PROBLEMS} is not last, so the middleware after it sees an unavailable upstream as an error."
        )
        found.append(_warning(1, message, "Move it to the end of MIDDLEWARE."))
    if AUTHENTICATION in middleware and SESSIONS in middleware[middleware.index(AUTHENTICATION) :]:
        message = "AuthenticationMiddleware comes before SessionMiddleware, so no caller can be told apart."
        found.append(checks.Error(message, hint="Swap the two in MIDDLEWARE.", id="seawall_inbound.E001"))
    return found


@checks.register()
def settings_agree(**_: Any) -> list[checks.CheckMessage]:
    return list(_contradictions())


def _contradictions() -> Iterator[checks.CheckMessage]:
    server = config().server
    if server.drain_delay >= server.shutdown_timeout:
        message = (
            "server.drain_delay takes all of server.shutdown_timeout, so no request gets time to finish."
        )
        yield _warning(2, message, "Raise shutdown_timeout.")
    for alias, database in settings.DATABASES.items():
        if pool := database.get("OPTIONS", {}).get("pool"):
            sizes = pool if isinstance(pool, dict) else {}
            size = sizes.get("max_size") or sizes.get("min_size", 4)
            if size < server.threads:
                message = (
                    f"The pool of {alias!r} has {size} connections for {server.threads} request threads."
                )
                yield _warning(4, message, "A wait for a connection cannot be cancelled. Raise its max_size.")


@checks.register(checks.Tags.urls)
def views_agree(**_: Any) -> list[checks.CheckMessage]:
    found = [it for route in routes() for layers in route.layers().values() for it in _of(route, layers)]
    return list({(message.id, message.obj): message for message in found}.values())


def _of(route: Route, layers: list[Layer]) -> Iterator[checks.CheckMessage]:
    server = config().server
    deadline = next((it.limit for it in reversed(layers) if isinstance(it, Deadline)), server.deadline)
    share = ThreadBudget(server.threads).share
    for layer in layers:
        if isinstance(layer, ConcurrencyLimit) and not layer.options.observe_only:
            options = layer.options
            if not options.cluster and options.permits + options.queue > share:
                message = f"permits and queue add up to more than the {share} threads that one view gets."
                yield _warning(5, message, "Lower them, or raise server.threads.", route.name)
            if options.max_wait and deadline and options.max_wait >= deadline:
                message = "max_wait is not below the view's deadline, so it never applies."
                yield _warning(6, message, "Lower max_wait.", route.name)
        if isinstance(layer, Idempotent) and layer.using not in connections:
            message = f"@idempotent names the database {layer.using!r}, which DATABASES lacks."
            yield checks.Error(message, hint="Fix `using`.", obj=route.name, id="seawall_inbound.E002")
        if _needs_user(layer) and not _has_user(route):
            message = f"@{layer.decorator} tells callers apart by request.user, which nothing sets."
            yield _warning(7, message, f"Add {AUTHENTICATION} to MIDDLEWARE.", route.name)


def _needs_user(layer: Layer) -> bool:
    if isinstance(layer, Idempotent):
        return layer.caller is None
    return isinstance(layer, ConcurrencyLimit) and layer.options.per == "user"


def _has_user(route: Route) -> bool:
    is_drf = hasattr(view_class(route.callback), "authentication_classes")
    return is_drf or any("auth" in name.lower() for name in settings.MIDDLEWARE)
