"""Deliveries on the admin's home page, in `seawall status` and in /metrics."""

from collections.abc import Iterator
from datetime import timedelta
from urllib.parse import urlencode

from django.http import HttpRequest
from django.template.defaultfilters import truncatechars
from django.template.loader import render_to_string
from django.utils import timezone

from relay.deliveries import lines, obstacles, overview, stalls, timeline
from relay.deliveries.overview import Backlog
from relay.deliveries.selection import DeliverySelection
from relay.deliveries.states import OPEN, State
from relay.errors import BacklogFull
from relay.models import QUEUED, Delivery, Limiter
from relay.routes import find_route
from seawall.formatting import plural, span, timestamp
from seawall.interfaces.backlogs import MAX_COUNTED
from seawall.operators import is_operator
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

LATE_AFTER = 900  # A delivery is reported as late once it has been due for this many seconds.

EXPLAIN_AFTER = 10  # From this age, a backlog is reported if something known holds it up.
# An explanation takes several queries, so only this many upstreams get one: those that have waited longest.
MAX_EXPLAINED = 20
LATEST = 5
_LEVELS = {State.FAILED: Level.WARNING, State.UNKNOWN: Level.CRITICAL}


def panel(recent: Counts | None) -> Panel:
    backlogs = overview.backlogs()
    found = Panel(
        _deliveries(),
        empty="No upstream takes deliveries. Add `[upstreams.NAME.relay]` with `callers` to seawall.toml.",
        charts=[CHART],
    )
    stalled = stalls.find()
    failing = {each.upstream: each for each in Limiter.objects.exclude(failing_since=None)}
    refusals = recent.by("relay.refused", "upstream", why=BacklogFull.default_code) if recent else {}
    waiting = [each for each in backlogs if each.oldest_pending_age is not None and not each.paused]
    waiting.sort(key=lambda each: -(each.oldest_pending_age or 0))
    if stalled:
        url = _deliveries(state=State.PENDING, **({"upstream": stalled[0]} if len(stalled) == 1 else {}))
        found.troubles.append(Trouble(Level.WARNING, "stalled", stalls.describe(stalled), stalls.ADVICE, url))
    not_moving = set(stalled)
    for place, backlog in enumerate(waiting):
        if backlog.upstream not in not_moving:
            found.troubles += _delays(backlog, failing.get(backlog.upstream), explained=place < MAX_EXPLAINED)
    for backlog in backlogs:
        name, full = backlog.upstream, _is_full(backlog)
        found.troubles += _troubles(backlog, full, refusals.get(name, 0))
        url = found.url and f"{found.url}?{urlencode({'upstream': name})}"
        found.rows.append(
            {
                "upstream": word(name, url, note="paused" if backlog.paused else ""),
                "pending": _total([backlog], State.PENDING, url),
                "oldest": duration(
                    backlog.oldest_pending_age, level=Level.WARNING if _late(backlog) else None
                ),
                "failed": _total([backlog], State.FAILED, url),
                "unknown": _total([backlog], State.UNKNOWN, url),
            }
        )
        found.gauges += _gauges(backlog, full, name in not_moving)
    others = ", ".join(f"{_total(backlogs, state).text} {state}" for state in (State.PENDING, State.FAILED))
    found.headlines["unknown deliveries"] = _total(backlogs, State.UNKNOWN, found.url, others)
    return found


def _troubles(backlog: Backlog, full: bool, refused: int) -> Iterator[Trouble]:
    name = backlog.upstream
    for state, advice in [
        (State.UNKNOWN, "Ask the upstream what it has processed, and settle accordingly."),
        (State.FAILED, "They are kept until you replay them, once the cause is fixed, or cancel them."),
    ]:
        if number := getattr(backlog, state):
            text = f"{plural(number, 'delivery', state in backlog.capped)} to {name} ended as {state}"
            url = _deliveries(upstream=name, state=state)
            yield Trouble(_LEVELS[state], f"{state} {name}", text, advice, url)
    if not (full or refused or backlog.paused):
        return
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


def _delays(backlog: Backlog, failing: Limiter | None, *, explained: bool) -> Iterator[Trouble]:
    """What keeps an upstream's due deliveries waiting. The limiter's row shows an outage without Redis."""
    name, age, route = backlog.upstream, backlog.oldest_pending_age or 0, find_route(backlog.upstream)
    pending = _deliveries(upstream=name, state=State.PENDING)
    if failing and explained and not _has_unheld(name):
        failing = None  # Every delivery waits behind an order key, and `_holds` reports that instead.
    why = why_waiting(name) if explained and (failing or age >= EXPLAIN_AFTER) else ""
    if route and failing and failing.failing_since:
        now = timezone.now()
        length = span(max(1, (now - failing.failing_since).total_seconds() // 1))
        text = f"Deliveries to {name} have been failing for {length}"
        end = obstacles.giving_up(route, failing.failing_since, now - timedelta(seconds=age), "The oldest")
        advice = " ".join(filter(None, [_latest_failure(name) if explained else "", why, end]))
        yield Trouble(Level.WARNING, f"failing {name}", text, advice, pending)
    elif why or _late(backlog):
        text = f"A delivery to {name} has been pending for {span(age)}"
        yield Trouble(Level.WARNING, f"late {name}", text, why or "Its page says what it waits for.", pending)
    if explained:
        yield from (it for it in _holds(name) if it.level is not Level.NOTICE or age >= EXPLAIN_AFTER)


def _has_unheld(name: str) -> bool:
    deliveries = Delivery.objects.filter(upstream=name)
    return deliveries.filter(QUEUED).exists() or deliveries.filter(state=State.RUNNING).exists()


def _latest_failure(name: str) -> str:
    oldest = Delivery.objects.filter(state=State.PENDING, upstream=name).order_by("due_at")
    failures = [each for each in oldest.values_list("failed_at", "detail")[: lines.SAMPLE] if each[0]]
    return f"Last failure: {max(failures)[1].rstrip('.')}." if failures else ""


def _holds(name: str) -> Iterator[Trouble]:
    for hold in lines.longest_holds(name):
        head, level = hold.head, Level.WARNING
        if head.state == State.UNKNOWN:
            level, advice = Level.CRITICAL, "It is unknown. Settle or resend it to let them go."
        elif head.state not in OPEN:
            level, advice = Level.NOTICE, f"It is {head.state}, and a worker has yet to pass its key on."
        elif head.failed_at:
            advice = f"Its last attempt failed: {head.detail.rstrip('.')}. They go once it has ended."
        elif head.due_at > timezone.now():
            level, advice = Level.NOTICE, f"Its caller has delayed it until {timestamp(head.due_at)}."
        else:
            level, advice = Level.NOTICE, "They are sent one at a time."
        text = f"{truncatechars(head.request_line, 60)} holds back {hold.how_many} to {name}"
        url = admin_url("seawall_relay_delivery_change", head.id)
        yield Trouble(level, f"held {hold.digest}", text, f"{advice} The order key is {hold.key}.", url)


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
        "holds": list(_holds(name)),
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


def _total(backlogs: list[Backlog], state: State, url: str = "", note: str = "") -> Figure:
    return count(
        sum(getattr(backlog, state) for backlog in backlogs),
        url and f"{url}{'&' if '?' in url else '?'}state={state}",
        _LEVELS.get(state),
        note,
        capped=any(state in backlog.capped for backlog in backlogs),
    )


def _deliveries(**filters: str) -> str:
    return admin_url("seawall_relay_delivery_changelist", **filters)


def _gauges(backlog: Backlog, full: bool, stalled: bool) -> Iterator[Gauge]:
    labels = {"upstream": backlog.upstream}
    meaning = f"Deliveries that wait for the upstream or a person. Counting stops at {MAX_COUNTED}."
    for state in overview.COUNTED:
        yield Gauge("deliveries", meaning, getattr(backlog, state), labels | {"state": state})
    meaning = "How long the oldest pending delivery has been due."
    yield Gauge("deliveries_oldest_pending_seconds", meaning, backlog.oldest_pending_age or 0, labels)
    yield Gauge("deliveries_paused", "1 while the upstream's deliveries are paused.", backlog.paused, labels)
    yield Gauge("deliveries_backlog_full", "1 while the upstream's backlog refuses writes.", full, labels)
    yield Gauge("deliveries_stalled", "1 while due deliveries are not moving.", stalled, labels)


CHART = Chart(
    "Deliveries",
    [
        Layer("delivered", "good", lambda counts: counts.total("relay.delivered")),
        Layer("failed", "warm", lambda counts: counts.total("relay.undelivered", state=State.FAILED)),
        Layer("unknown", "bad", lambda counts: counts.total("relay.undelivered", state=State.UNKNOWN)),
    ],
)
