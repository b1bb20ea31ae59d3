"""Deliveries on the admin's home page, in `seawall status` and in /metrics."""

from collections.abc import Iterator

from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils import timezone

from relay.deliveries import obstacles, overview, timeline
from relay.deliveries.overview import Backlog
from relay.deliveries.selection import DeliverySelection
from relay.deliveries.states import State
from relay.errors import BacklogFull
from relay.models import QUEUED, Delivery
from relay.routes import find_route
from seawall.interfaces.formatting import plural, span
from seawall.interfaces.operators import is_operator
from seawall.panels import (
    RECENT,
    Chart,
    Figure,
    Gauge,
    Layer,
    Level,
    Panel,
    Trouble,
    admin_url,
    count,
    duration,
    word,
)
from seawall.telemetry.series import Counts

LATE_AFTER = 900  # Seconds that a delivery has been due.

EXPLAIN_AFTER = 10  # From this age, a backlog is reported if something known holds it up.
LATEST = 5
_LEVELS = {State.FAILED: Level.WARNING, State.UNKNOWN: Level.CRITICAL}


def panel(recent: Counts | None) -> Panel:
    backlogs = overview.backlogs()
    found = Panel(
        _deliveries(),
        empty="No upstream takes deliveries. Add `[upstreams.NAME.relay]` with `callers` to seawall.toml.",
        charts=[CHART],
    )
    for backlog in backlogs:
        name = backlog.upstream
        full = _is_full(backlog)
        refused = recent.total("relay.refused", upstream=name, why=BacklogFull.default_code) if recent else 0
        found.troubles += _troubles(backlog, full, refused)
        found.rows.append(
            {
                "upstream": word(name, _deliveries(upstream=name), note="paused" if backlog.paused else ""),
                "pending": _total([backlog], State.PENDING, upstream=name),
                "oldest": duration(
                    backlog.oldest_pending_age, level=Level.WARNING if _late(backlog) else None
                ),
                "failed": _total([backlog], State.FAILED, upstream=name),
                "unknown": _total([backlog], State.UNKNOWN, upstream=name),
            }
        )
        found.gauges += _gauges(backlog, full)
    others = ", ".join(f"{_total(backlogs, state).text} {state}" for state in (State.PENDING, State.FAILED))
    found.headlines["unknown deliveries"] = _total(backlogs, State.UNKNOWN, others)
    return found


def _troubles(backlog: Backlog, full: bool, refused: int) -> Iterator[Trouble]:
    name = backlog.upstream
    for state, advice in [
        (State.UNKNOWN, "Ask the upstream what it has processed, and settle accordingly."),
        (State.FAILED, "A failed delivery can be replayed once its cause is fixed."),
    ]:
        if number := getattr(backlog, state):
            text = f"{plural(number, 'delivery', state in backlog.capped)} to {name} ended as {state}"
            url = _deliveries(upstream=name, state=state)
            yield Trouble(_LEVELS[state], f"{state} {name}", text, advice, url)
    pending = _deliveries(upstream=name, state=State.PENDING)
    advice = "Get its deliveries moving, cancel some, or raise its `delivery.max_backlog`."
    if full:
        text = f"Writes to {name} are refused, because its backlog is full"
        yield Trouble(Level.CRITICAL, f"full {name}", text, advice, pending)
    elif refused:  # A backlog that drains and refills is seldom full at the moment of counting.
        text = f"The backlog of {name} was full for {plural(refused, 'write')} in the last {span(RECENT)}"
        yield Trouble(Level.WARNING, f"full {name}", text, advice, pending)
    if backlog.paused:
        advice = "They are stored, and sent when it is resumed."
        yield Trouble(Level.NOTICE, f"paused {name}", f"Deliveries to {name} are paused", advice, pending)
    age = 0 if backlog.paused else backlog.oldest_pending_age or 0
    why = why_waiting(name) if age >= EXPLAIN_AFTER else ""
    if why or _late(backlog):
        text = f"A delivery to {name} has been pending for {span(age)}"
        yield Trouble(Level.WARNING, f"late {name}", text, why or "Its page says what it waits for.", pending)


def why_waiting(name: str) -> str:
    """What holds up an upstream's due deliveries, if it has any and that is known."""
    due = Delivery.objects.filter(QUEUED, upstream=name, run_at__lte=timezone.now()).order_by("queue")
    queue, route = due.values_list("queue", flat=True).first(), find_route(name)
    obstacle = obstacles.of(route, queue) if route and queue else None
    return f"Deliveries wait for {obstacle.what}. {obstacle.advice}" if obstacle else ""


def upstream_section(request: HttpRequest, name: str) -> str:
    """An upstream's deliveries, for its page in the admin."""
    backlog = next((each for each in overview.backlogs() if each.upstream == name), None)
    if backlog is None or not (
        is_operator(request.user) or request.user.has_perm("seawall_relay.view_delivery")
    ):
        return ""
    context = {
        "backlog": backlog,
        "why": "" if backlog.paused else why_waiting(name),
        "latest": list(map(timeline.link, DeliverySelection.matching({"upstream": name}).newest(LATEST))),
        "opts": Delivery._meta,
    }
    return render_to_string("admin/seawall_relay/upstream_section.html", context, request)


def _is_full(backlog: Backlog) -> bool:
    if (route := find_route(backlog.upstream)) is None:
        return False
    limit = route.relay.delivery.max_backlog
    if backlog.pending < limit and State.PENDING in backlog.capped:
        return overview.count(route.name, State.PENDING, limit) >= limit
    return backlog.pending >= limit


def _late(backlog: Backlog) -> bool:
    return not backlog.paused and (backlog.oldest_pending_age or 0) >= LATE_AFTER


def _total(backlogs: list[Backlog], state: State, note: str = "", **filters: str) -> Figure:
    return count(
        sum(getattr(backlog, state) for backlog in backlogs),
        _deliveries(state=state, **filters),
        _LEVELS.get(state),
        note,
        capped=any(state in backlog.capped for backlog in backlogs),
    )


def _deliveries(**filters: str) -> str:
    return admin_url("seawall_relay_delivery_changelist", **filters)


def _gauges(backlog: Backlog, full: bool) -> Iterator[Gauge]:
    labels = {"upstream": backlog.upstream}
    meaning = f"Deliveries that wait for the upstream or a person. Counting stops at {overview.MAX_COUNTED}."
    for state in overview.COUNTED:
        yield Gauge("deliveries", meaning, getattr(backlog, state), labels | {"state": state})
    meaning = "How long the oldest pending delivery has been due."
    yield Gauge("deliveries_oldest_pending_seconds", meaning, backlog.oldest_pending_age or 0, labels)
    yield Gauge("deliveries_paused", "1 while the upstream's deliveries are paused.", backlog.paused, labels)
    yield Gauge("deliveries_backlog_full", "1 while the upstream's backlog refuses writes.", full, labels)


CHART = Chart(
    "Deliveries",
    [
        Layer("delivered", "good", lambda counts: counts.total("relay.delivered")),
        Layer("failed", "warm", lambda counts: counts.total("relay.undelivered", state=State.FAILED)),
        Layer("unknown", "bad", lambda counts: counts.total("relay.undelivered", state=State.UNKNOWN)),
    ],
)
