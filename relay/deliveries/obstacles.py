"""Why an upstream's due deliveries are not being sent, and what to change."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from jobs.models import PausedQueue
from outbound import operations as upstreams
from relay.deliveries import outages, retry_safety
from relay.deliveries.states import State
from relay.models import Delivery, Limiter
from relay.routes import Route
from seawall.formatting import span, timestamp
from seawall.limits.rates import Rate
from seawall.processes.workers import why_unserved


class Obstacle(NamedTuple):
    what: str  # The words that follow "Waits for", such as "a worker".
    advice: str
    kind: str = "pending"


NEXT_POLL = Obstacle("a worker", "It is sent after the deliveries ahead of it.")


def of(route: Route, queue: str, delivery: Delivery | None = None) -> Obstacle | None:
    """What holds up the upstream's due deliveries in `queue`, or this one of them."""
    name, policy, state = route.name, route.relay.delivery, upstreams.upstream(route.name)
    table = f"[upstreams.{name}.relay.delivery]"
    failure = f" Last failure: {state['last_cause']}." if state["failing"] else ""
    if PausedQueue.objects.filter(name=queue).exists():
        return Obstacle(f"the queue {queue} to be resumed", f"Run `seawall jobs resume {queue}`.", "paused")
    if state["circuit"] == "open" and state["mode"] != upstreams.Mode.OBSERVE_ONLY:
        advice = f"`seawall upstreams reset {name}` closes it now.{failure}"
        return Obstacle("the upstream's circuit to close", advice)
    limiter = Limiter.objects.filter(upstream=name).first() or Limiter()
    now = timezone.now()
    if is_rate_used_up(route, limiter, now):
        return Obstacle(f"the upstream's rate of {policy.rate}", f"Raise `rate` under {table}.")
    if why := why_unserved(queue):
        return Obstacle("a worker", why)
    if outages.is_down(limiter):
        return Obstacle("the upstream to recover", _probing(route, limiter, delivery, now))
    # An attempt whose lease has expired does not count towards `concurrency`.
    running = Delivery.objects.filter(state=State.RUNNING, upstream=name, lease_until__gt=now)
    if policy.concurrency and running.count() >= policy.concurrency:
        advice = f"Raise `concurrency` under {table}, if the upstream can take more.{failure}"
        return Obstacle(f"one of the upstream's {policy.concurrency} attempts at once to end", advice)
    return None


def is_rate_used_up(route: Route, limiter: Limiter, now: datetime) -> bool:
    rate = route.relay.delivery.rate
    return rate is not None and Rate.read(rate).room(limiter.starts, now.timestamp()) <= 0


def giving_up(route: Route, failing_since: datetime, due_at: datetime, subject: str) -> str:
    """When a delivery that has been due since `due_at` fails, if the outage lasts."""
    limit = route.relay.delivery.give_up_after
    at = max(failing_since, due_at) + timedelta(seconds=limit)
    when = f"at {timestamp(at)}" if at > timezone.now() else "after the next failed attempt"
    return (
        f"An outage uses up no retries. {subject} is given up as failed {when} if the outage lasts "
        f"(`give_up_after` is {span(limit)})."
    )


def _probing(route: Route, limiter: Limiter, delivery: Delivery | None, now: datetime) -> str:
    said = ["One delivery at a time is tried, and the rest go as soon as one succeeds."]
    if limiter.probe_at and limiter.probe_at > now:
        said.append(f"The next is tried in {span((limiter.probe_at - now).total_seconds())}.")
    is_safe = delivery is not None and retry_safety.is_repeatable(delivery.method, route.allows_resends)
    if limiter.risk_at and limiter.risk_at > now and not is_safe:
        pause = span((limiter.risk_at - now).total_seconds())
        said.append(f"No POST or PATCH is tried for another {pause}, because it could end as unknown.")
    said.append(f"If it is back, run `seawall deliveries send-now --upstream {route.name}`.")
    return " ".join(said)
