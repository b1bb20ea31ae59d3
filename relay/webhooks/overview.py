"""Webhooks on the admin's home page, in `seawall status` and in /metrics.

Only what the site's operator can mend is a trouble. A customer's failing endpoint is not.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import takewhile
from typing import NamedTuple

from jobs.models import PausedQueue
from relay.config import config
from relay.deliveries import stalls
from relay.deliveries.panel import LATE_AFTER
from relay.deliveries.states import State
from relay.models import QUEUED, TO_ENDPOINTS, Delivery, Endpoint
from relay.webhooks import sealing
from relay.webhooks.sending import endpoints
from seawall.formatting import RECENT_TEXT, plural, span
from seawall.interfaces.backlogs import MAX_COUNTED
from seawall.panels import Gauge, Level, Panel, Trouble, admin_url, count, word
from seawall.processes.workers import why_unserved
from seawall.redis import RedisDown
from seawall.sql import clock
from seawall.telemetry.counter_store import HOUR
from seawall.telemetry.counters import counters
from seawall.telemetry.series import Counts

RECEIVED, REFUSED = "webhooks.received", "webhooks.refused"
MIN_REFUSALS = 3
NOT_MOVING = "Messages to webhook endpoints are due, and no worker sends them"

_CAUSES = {
    "bad_signature": ("their signatures do not match", "Compare its `secrets` with the provider's."),
    "no_signature": ("they have no signature", "Check that its `verify` names the provider that sends them."),
    "old_timestamp": ("their timestamps are too far from now", "Check this server's clock, and `tolerance`."),
    "too_large": ("they are too large", "Raise its `max_size`."),
    "rate_limited": ("they come too fast", "Raise its `rate`."),
    "not_stored": ("they cannot be stored", "The log has the cause."),
}
_SIGNED = ("bad_signature", "old_timestamp")
_VERIFIED = ("rate_limited", "not_stored")  # Only the provider's own requests get this far.


class Wait(NamedTuple):
    """How long a queue's oldest due message has waited. One that is parked or backing off is not due."""

    queue: str
    seconds: float
    is_paused: bool = False
    why_unserved: str = ""
    is_stalled: bool = False


def panel(recent: Counts | None) -> Panel:
    found = Panel(admin_url("seawall_relay_webhook_changelist"), note=f"Requests {RECENT_TEXT}.")
    counts = recent or Counts({})
    minutes = _past_hour() if recent and config().webhooks.sources else []
    for name in sorted(config().webhooks.sources):
        results = counts.by(RECEIVED, "result", source=name)
        trouble = _failing(name, counts, minutes)
        found.troubles += [trouble] if trouble else []
        refused = counts.total(REFUSED, source=name) if recent else None
        found.rows.append(
            {
                "source": word(name, admin_url("seawall_relay_webhook_changelist", source=name)),
                **{it: count(results[it] if recent else None) for it in ("stored", "repeat", "ignored")},
                "refused": count(refused, level=Level.WARNING if trouble else None),
            }
        )
    url = admin_url("seawall_relay_endpoint_changelist")
    if unreadable := count_unreadable():
        text = f"{plural(unreadable, 'webhook endpoint', unreadable >= MAX_COUNTED)} cannot be decrypted"
        advice = "Messages wait until you put the former `SECRET_KEY` in `SECRET_KEY_FALLBACKS`."
        found.troubles.append(Trouble(Level.CRITICAL, "unreadable endpoints", text, advice, url))
    waiting = waits()
    found.troubles += (trouble for wait in waiting for trouble in _delays(wait, url))
    oldest = max((wait.seconds for wait in waiting if not wait.is_paused), default=0)
    found.gauges += [
        Gauge("webhooks_unreadable_endpoints", "Endpoints that cannot be decrypted.", unreadable),
        Gauge("webhooks_oldest_due_seconds", "How long a due message has waited for a worker.", oldest),
    ]
    return found


def _past_hour() -> list[Counts]:
    try:
        return list(counters().history(HOUR).values())
    except RedisDown:
        return []


def _failing(name: str, recent: Counts, minutes: Sequence[Counts]) -> Trouble | None:
    refusals = recent.by(REFUSED, "why", source=name)
    refused, accepted = refusals.total(), recent.total(RECEIVED, source=name)
    figures = f"{refused:,} of {refused + accepted:,} requests were refused {RECENT_TEXT}."
    # Anybody can send a bad request, so a few among many good ones mean nothing.
    causes = list(refusals) if refused > accepted else list(_VERIFIED)
    if sum(refusals[why] for why in causes) < MIN_REFUSALS:
        # A quiet source takes longer to fail that often. A scanner's requests have no signature.
        since_good = takewhile(lambda it: not it.total(RECEIVED, source=name), reversed(minutes))
        refusals, causes = Counts.together(since_good).by(REFUSED, "why", source=name), list(_SIGNED)
        if (refused := sum(refusals[why] for why in causes)) < MIN_REFUSALS:
            return None
        figures = f"Its latest {refused:,} signed requests were refused."
    why = max(causes, key=refusals.__getitem__)
    cause, advice = _CAUSES.get(why, (why, ""))
    figures = f"{refused:,} of {refused + accepted:,} requests were refused {RECENT_TEXT}."
    text = f"Webhooks from {name} are refused, because {cause}"
    url = admin_url("seawall_relay_webhook_changelist", source=name)
    return Trouble(Level.WARNING, f"refused {name}", text, f"{figures} {advice}", url)


def count_unreadable() -> int:
    """One endpoint is tried for each former key. A key that is among the fallbacks still opens its own."""
    former = endpoints.sealed_by_former_keys().order_by("sealed_by").values_list("sealed_by", "sealed")
    total, found = 0, former.first()
    while found and total < MAX_COUNTED:
        key, sealed = found
        try:
            sealing.unseal(sealed)
        except sealing.Unreadable:
            total += Endpoint.objects.filter(sealed_by=key).order_by().values("id")[:MAX_COUNTED].count()
        found = former.filter(sealed_by__gt=key).first()
    return min(total, MAX_COUNTED)


def waits() -> list[Wait]:
    """Each queue that has due messages, by a loose index scan."""
    messages = Delivery.objects.filter(upstream=TO_ENDPOINTS)
    firsts = messages.filter(QUEUED).order_by("queue", "run_at").values_list("queue", "run_at")
    found, queue = [], ""
    while first := firsts.filter(queue__gt=queue).first():
        now = clock.now()
        queue, seconds = first[0], (now - (first[1] or now)).total_seconds()
        if seconds <= 0:
            continue
        wait = Wait(queue, seconds, PausedQueue.objects.filter(name=queue).exists())
        if seconds > stalls.patience() and not wait.is_paused:
            why, since = why_unserved(queue), now - timedelta(seconds=stalls.patience())
            is_moving = (
                messages.filter(state=State.RUNNING, queue=queue, lease_until__gt=now).exists()
                or stalls.last_attempts().get(TO_ENDPOINTS, since) > since
            )
            wait = wait._replace(why_unserved=why, is_stalled=not (why or is_moving))
        found.append(wait)
    return found


def _delays(wait: Wait, url: str) -> Iterator[Trouble]:
    key, waited = f"messages {wait.queue}", f"The oldest has been due for {span(wait.seconds // 1)}."
    if wait.is_paused:
        text = f"Messages to webhook endpoints wait, because the queue {wait.queue} is paused"
        yield Trouble(Level.NOTICE, key, text, waited, admin_url("seawall_jobs_queue_changelist"))
    elif wait.why_unserved or wait.is_stalled:
        yield Trouble(Level.WARNING, key, NOT_MOVING, f"{waited} {wait.why_unserved or stalls.ADVICE}", url)
    elif wait.seconds >= LATE_AFTER:
        text = "Workers do not keep up with the messages to webhook endpoints"
        yield Trouble(Level.WARNING, key, text, f"{waited} Add a worker for the queue {wait.queue}.", url)
