from collections.abc import Iterator, Mapping
from typing import Any

from outbound import operations
from outbound.operations import Mode, is_failure
from seawall.interfaces.formatting import RECENT_TEXT, span
from seawall.panels import Chart, Gauge, Layer, Level, Panel, Trouble, admin_url, count, duration, share, word
from seawall.telemetry.series import Counts

ATTEMPTED = "outbound.attempted"
MIN_FAILURES, WARN_AT = 5, 0.1


def panel(recent: Counts | None) -> Panel:
    found = Panel(
        admin_url("seawall_outbound_upstream_changelist"),
        empty="No upstream is declared. Add `[upstreams.NAME]` with a `url` to seawall.toml, and restart.",
        note=f"Attempts {RECENT_TEXT}, with retries.",
        charts=[CHART],
    )
    counts = recent or Counts({})
    for upstream in operations.upstreams():
        name = upstream["name"]
        if upstream["circuit"] != "unknown":
            meaning, is_open = "1 while the upstream's circuit is open.", upstream["circuit"] == "open"
            found.gauges.append(Gauge("circuit_open", meaning, is_open, {"upstream": name}))
        elif operations.is_open_here(name):  # Without Redis, only this process's own circuit is visible.
            upstream["circuit"] = "open"
        circuit = upstream["circuit"]
        url = admin_url("seawall_outbound_upstream_change", name)
        failed = _failed(counts, upstream=name)
        attempts = failed + _answered(counts, upstream=name)
        failing = failed >= MIN_FAILURES and failed >= WARN_AT * attempts
        errors = share(failed / attempts if attempts else None, level=Level.WARNING if failing else None)
        found.troubles += _troubles(upstream, url)
        if failing and circuit != "open":
            text = f"{errors.text} of attempts to call {name} failed {RECENT_TEXT}"
            advice = f"That is {failed:,} of {attempts:,}.{_last_cause(upstream)}"
            found.troubles.append(Trouble(Level.WARNING, f"failing {name}", text, advice, url))
        level = {"open": Level.CRITICAL, "closed": Level.OK}.get(circuit, Level.NOTICE)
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
        yield Trouble(Level.WARNING, key, f"An operator has opened the circuit of {name}", advice, url)
    elif upstream["circuit"] == "open" and upstream["mode"] == Mode.OBSERVE_ONLY:
        advice = "Calls still go through, because its breaker only observes."
        yield Trouble(Level.WARNING, key, f"The circuit of {name} would be open", advice, url)
    elif upstream["circuit"] == "open" and operations.has_fallback_left(upstream):
        advice = f"Calls go to a fallback until a trial call succeeds.{_last_cause(upstream)}"
        yield Trouble(Level.WARNING, key, f"The circuit of the first address of {name} is open", advice, url)
    elif upstream["circuit"] == "open":
        advice = (
            f"Too many calls failed. Calls are refused until a trial call succeeds.{_last_cause(upstream)}"
        )
        yield Trouble(Level.CRITICAL, key, f"The circuit of {name} is open", advice, url)
    if upstream["fault"]:
        advice = f"It is {upstream['fault']}, for another {span(upstream['fault_ends_in'])}."
        yield Trouble(Level.NOTICE, f"fault {name}", f"A fault is being injected into {name}", advice, url)


def _last_cause(upstream: Mapping[str, Any]) -> str:
    return f" Last failure: {upstream['last_cause']}." if upstream["last_cause"] else ""


def _answered(counts: Counts, **labels: str) -> int:
    outcomes = counts.by(ATTEMPTED, "outcome", **labels)
    return sum(n for outcome, n in outcomes.items() if outcome.isdigit() and not is_failure(int(outcome)))


def _failed(counts: Counts, **labels: str) -> int:
    """Count failures as the circuit breaker does. A cancelled attempt is neither a failure nor a success."""
    outcomes = counts.by(ATTEMPTED, "outcome", **labels)
    return outcomes.total() - outcomes["cancelled"] - _answered(counts, **labels)


CHART = Chart(
    "Calls to upstreams",
    [
        Layer("answered", "calm", _answered),
        Layer("refused", "warm", lambda counts: counts.total("outbound.refused")),
        Layer("failed", "bad", _failed),
    ],
)
