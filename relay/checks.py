import math
from typing import Any

from django.core.checks import CheckMessage, Warning

from jobs import shutdown_limit
from relay.config import config
from relay.config.schema import WRITES
from relay.deliveries.retry_safety import is_repeatable
from relay.deliveries.timing import longest_attempt
from relay.routes import Route, routes


def attempts_can_finish(**_: Any) -> list[CheckMessage]:
    limit = shutdown_limit()
    return [
        _warning(route, limit)
        for route in routes()
        if _can_end_unknown(route) and longest_attempt(route.upstream) >= limit
    ]


def _can_end_unknown(route: Route) -> bool:
    # An upstream without callers is there for schedules and Python code, which may use any method.
    methods = [method for caller in route.relay.callers for method in caller.methods or WRITES]
    methods = methods or [*WRITES]
    return any(method in WRITES and not is_repeatable(method, route.allows_resends) for method in methods)


def _warning(route: Route, limit: float) -> CheckMessage:
    longest = longest_attempt(route.upstream)
    length = "any time" if longest == math.inf else f"{longest:g} s"
    timeout = "total_timeout" if route.upstream.max_queue or route.upstream.oauth2 else "attempt_timeout"
    return Warning(
        f"An attempt to deliver to {route.name} can take {length}, but a worker that is stopping kills it "
        f"after {limit:g} s, which leaves a POST or a PATCH unknown.",
        hint=f"Lower upstreams.{route.name}.{timeout}, or raise server.shutdown_timeout.",
        id="seawall_relay.W001",
    )


def reads_end_before_the_deadline(**_: Any) -> list[CheckMessage]:
    deadline = config().server.deadline
    return [
        Warning(
            f"Relayed reads of {route.name} meet server.deadline before their total_timeout.",
            hint="Then no stale answer is served. Lower total_timeout, or raise deadline.",
            id="seawall_inbound.W003",  # Sites have silenced it by this id.
        )
        for route in routes()
        if (route.upstream.total_timeout or deadline) >= deadline
    ]
