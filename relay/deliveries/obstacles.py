"""Why an upstream's due deliveries are not being sent, and what to change."""

from typing import NamedTuple

from django.utils import timezone

from jobs.models import PausedQueue
from outbound import operations as upstreams
from relay.deliveries import outages, overview
from relay.deliveries.states import State
from relay.models import Limiter
from relay.routes import Route
from seawall.limits.rates import Rate
from seawall.processes.workers import why_unserved


class Obstacle(NamedTuple):
    what: str  # It completes "Waits for".
    advice: str
    kind: str = "pending"


NEXT_POLL = Obstacle("a worker", "It is sent after the deliveries ahead of it.")


def of(route: Route, queue: str) -> Obstacle | None:
    name, policy, state = route.name, route.relay.delivery, upstreams.upstream(route.name)
    table = f"[upstreams.{name}.relay.delivery]"
    failure = f" Last failure: {state['last_cause']}." if state["failing"] else ""
    if PausedQueue.objects.filter(name=queue).exists():
        return Obstacle(f"the queue {queue} to be resumed", f"Run `seawall jobs resume {queue}`.", "paused")
    if state["circuit"] == "open" and state["mode"] != upstreams.Mode.OBSERVE_ONLY:
        advice = f"`seawall upstreams reset {name}` closes it now.{failure}"
        return Obstacle("the upstream's circuit to close", advice)
    limiter = Limiter.objects.filter(upstream=name).first() or Limiter()
    if policy.rate and Rate.read(policy.rate).room(limiter.starts, timezone.now().timestamp()) <= 0:
        return Obstacle(f"the upstream's rate of {policy.rate}", f"Raise `rate` under {table}.")
    running = overview.count(name, State.RUNNING, policy.concurrency or 1)
    if outages.is_down(limiter):
        return Obstacle("the upstream to answer", "Its calls time out, so they are made one at a time.")
    if running == policy.concurrency:
        advice = f"Raise `concurrency` under {table}, if the upstream can take more.{failure}"
        return Obstacle(f"one of the upstream's {running} attempts at once to end", advice)
    return Obstacle("a worker", why) if (why := why_unserved(queue)) else None
