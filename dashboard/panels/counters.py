from seawall.panels import Level, Panel, Trouble
from seawall.telemetry.counter_store import MAX_SERIES
from seawall.telemetry.counters import MAX_LABEL_SETS, MERGED
from seawall.telemetry.series import SUM, Counts


def panel(recent: Counts | None) -> Panel:
    """Warn when the counters have reached a limit, which makes the other panels' figures too low."""
    found = Panel()
    if recent is None:
        return found
    if events := sorted({event.removesuffix(SUM) for event in recent.by(MERGED, "event")}):
        text = f"The figures for {', '.join(events)} are incomplete"
        advice = f"A process counts {MAX_LABEL_SETS} sets of labels for each event, and the rest as `other`."
        found.troubles.append(Trouble(Level.NOTICE, "merged", text, advice))
    if recent.total("counters.dropped"):
        advice = f"Redis keeps {MAX_SERIES:,} series, and counts for further ones were dropped."
        found.troubles.append(Trouble(Level.NOTICE, "dropped", "The traffic figures are incomplete", advice))
    return found
