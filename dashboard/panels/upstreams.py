from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils import timezone

from dashboard import charts, overview
from outbound import operations
from outbound.operations import Mode, is_error
from seawall.formatting import RECENT_TEXT, ago, span
from seawall.panels import (
    Chart,
    Gauge,
    Layer,
    Level,
    Panel,
    Trouble,
    admin_url,
    count,
    duration,
    share,
    word,
)
from seawall.telemetry.counter_store import MINUTES
from seawall.telemetry.series import Counts

ATTEMPTED = "outbound.attempted"
TO_ENDPOINTS = "(webhooks)"  # As in `relay`, which a site may leave out.
MIN_FAILURES, WARN_AT = 5, 0.1
# Seconds after its last failure for which an upstream that has since succeeded can still count as failing.
FLAKY_FOR = 15
FAILED_REQUESTS = "requests failing"


def panel(recent: Counts | None) -> Panel:
    found = Panel(
        admin_url("seawall_outbound_upstream_changelist"),
        empty="No upstream is declared. Add `[upstreams.NAME]` with a `url` to seawall.toml, and reload.",
        note=f"Attempts {RECENT_TEXT}, with retries.",
        charts=[_chart()],
    )
    called = recent.by(ATTEMPTED, "upstream") if recent else {}
    no_counts = Counts({})
    for upstream in operations.upstreams():
        name = upstream["name"]
        counts = recent if recent and name in called else no_counts
        if upstream["circuit"] != "unknown":
            meaning, is_open = "1 while the upstream's circuit is open.", upstream["circuit"] == "open"
            found.gauges.append(Gauge("circuit_open", meaning, is_open, {"upstream": name}))
        elif operations.is_open_here(name):  # Without Redis, only this process's own circuit is visible.
            upstream["circuit"] = "open"
        circuit = upstream["circuit"]
        url = admin_url("seawall_outbound_upstream_change", name)
        failed = _failed(counts, upstream=name)
        attempts = failed + _answered(counts, upstream=name)
        # The share rises again as older attempts leave the window, so it counts only just after a failure.
        failed_at = upstream["last_failure_at"]
        is_fresh = failed_at is not None and (timezone.now() - failed_at).total_seconds() < FLAKY_FOR
        often = is_fresh and failed >= MIN_FAILURES and failed >= WARN_AT * attempts
        # It has recovered once its successes in a row outnumber those that used to come between two failures.
        streak = upstream["successes_in_a_row"]
        failing = upstream["failing"] or (often and streak <= (attempts - failed - streak) / failed)
        errors = share(failed / attempts if attempts else None, level=Level.WARNING if failing else None)
        found.troubles += _troubles(upstream, url)
        if failing and circuit != "open":
            text = f"Calls to {name} are failing: {upstream['last_cause'] or 'the cause is not known'}"
            advice = f"{failed:,} of {attempts:,} attempts failed {RECENT_TEXT}. " if failed else ""
            advice += _times(upstream)
            explains = FAILED_REQUESTS if failed else ""
            found.troubles.append(Trouble(Level.WARNING, f"failing {name}", text, advice, url, explains))
        closed = Level.WARNING if failing else Level.OK
        level = {"open": Level.CRITICAL, "closed": closed}.get(circuit, Level.NOTICE)
        found.rows.append(
            {
                "upstream": word(name, url),
                "circuit": word(circuit, level=level),
                "attempts": count(attempts if recent else None),
                "errors": errors,
                "median": duration(counts.quantile(ATTEMPTED, 0.5, upstream=name)),
                "p95": duration(counts.quantile(ATTEMPTED, 0.95, upstream=name)),
            }
        )
    return found


def _troubles(upstream: Mapping[str, Any], url: str) -> Iterator[Trouble]:
    name = upstream["name"]
    key = f"circuit {name}"
    if upstream["mode"] == Mode.FORCED_OPEN:
        advice = "Every call is refused until someone resets it."
        text = f"An operator has opened the circuit of {name}"
        yield Trouble(Level.WARNING, key, text, advice, url, FAILED_REQUESTS)
    elif upstream["circuit"] == "open" and upstream["mode"] == Mode.OBSERVE_ONLY:
        advice = "Calls still go through, because its breaker only observes."
        yield Trouble(
            Level.WARNING, key, f"The circuit of {name} would be open", advice, url, FAILED_REQUESTS
        )
    elif upstream["circuit"] == "open" and operations.has_fallback_left(upstream):
        advice = f"Calls go to a fallback until a trial call succeeds.{_last_cause(upstream)}"
        yield Trouble(Level.WARNING, key, f"The circuit of the first address of {name} is open", advice, url)
    elif upstream["circuit"] == "open":
        advice = (
            f"Too many calls failed. Calls are refused until a trial call succeeds.{_last_cause(upstream)}"
        )
        yield Trouble(Level.CRITICAL, key, f"The circuit of {name} is open", advice, url, FAILED_REQUESTS)
    if upstream["mode"] == Mode.OBSERVE_ONLY and upstream["circuit"] != "open":
        advice = "No call is refused, however many fail."
        yield Trouble(Level.NOTICE, key, f"The breaker of {name} only observes", advice, url)
    if upstream["fault"]:
        advice = f"It is {upstream['fault']}, for another {span(upstream['fault_ends_in'])}."
        yield Trouble(Level.NOTICE, f"fault {name}", f"A fault is being injected into {name}", advice, url)


def _last_cause(upstream: Mapping[str, Any]) -> str:
    return f" The cause: {upstream['last_cause']}. {_times(upstream)}" if upstream["last_cause"] else ""


def _times(upstream: Mapping[str, Any]) -> str:
    return (
        f"Last failure: {ago(upstream['last_failure_at'])}. Last success: {ago(upstream['last_success_at'])}."
    )


def _outcomes(counts: Counts, **labels: str) -> Counter[str]:
    """Customers' webhook endpoints are not the site's upstreams, so calls to them are left out."""
    outcomes = counts.by(ATTEMPTED, "outcome", **labels)
    return outcomes if labels else outcomes - counts.by(ATTEMPTED, "outcome", upstream=TO_ENDPOINTS)


def _answered(counts: Counts, **labels: str) -> int:
    outcomes = _outcomes(counts, **labels)
    return sum(n for outcome, n in outcomes.items() if outcome.isdigit() and not is_error(int(outcome)))


def _failed(counts: Counts, **labels: str) -> int:
    """A cancelled attempt is neither a failure nor a success."""
    outcomes = _outcomes(counts, **labels)
    return outcomes.total() - outcomes["cancelled"] - _answered(counts, **labels)


def _chart(title: str = "Calls to upstreams", **labels: str) -> Chart:
    return Chart(
        title,
        [
            Layer("answered", "calm", lambda counts: _answered(counts, **labels)),
            Layer("refused", "warm", lambda counts: counts.total("outbound.refused", **labels)),
            Layer("failed", "bad", lambda counts: _failed(counts, **labels)),
        ],
    )


def upstream_section(request: HttpRequest, name: str) -> str:
    """An upstream's own chart, for its page in the admin."""
    if (history := overview.history_of(MINUTES)) is None:
        return ""
    chart = charts.draw(_chart("Calls", upstream=name), history, MINUTES)
    return render_to_string("admin/seawall_dashboard/upstream_section.html", {"chart": chart})
