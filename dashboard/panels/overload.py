from seawall.formatting import ago, plural, span, timestamp
from seawall.limits.surges import surges
from seawall.panels import Gauge, Level, Panel, Trouble, admin_url
from seawall.telemetry.series import Counts


def panel(recent: Counts | None) -> Panel:
    found = Panel()
    for limited in surges().everywhere():
        kind, name = limited.subject
        noun = "call" if kind == "upstream" else "request"
        text = f"The {kind} {name} is overloaded, and limited to {plural(limited.permits, noun)} at once"
        advice = (
            f"The limit began {ago(limited.since)} ({timestamp(limited.since)}) and lifts by itself. "
            f"Callers have since given up on {plural(limited.wasted, f'running {noun}')}, "
            f"which wasted {span(limited.wasted_seconds)} in all."
        )
        url = admin_url("seawall_outbound_upstream_change", name) if kind == "upstream" else ""
        found.troubles.append(Trouble(Level.WARNING, f"{kind} {name}", text, advice, url, "requests shed"))
        meaning = "How many may run at once under an automatic limit, in all processes. Absent without one."
        found.gauges.append(Gauge("overload_permits", meaning, limited.permits, limited.subject._asdict()))
    return found
