from seawall.formatting import RECENT_TEXT, plural
from seawall.limits.thread_budget import OverBudget
from seawall.panels import Chart, Layer, Level, Panel, Trouble, count, duration, share
from seawall.telemetry.series import Counts

ANSWERED = "inbound.answered"
# A minimum count is required, so that a few failures in a quiet minute raise no warning.
MIN_FAILURES, WARN_AT, CRITICAL_AT = 5, 0.01, 0.25


def panel(recent: Counts | None) -> Panel:
    found = Panel(charts=CHARTS)
    if recent is None:
        found.headlines = {"requests": count(None), "shed requests": count(None)}
        return found
    total, failed, shed = _all(recent), _failed(recent), _shed(recent)
    level = None
    if failed >= MIN_FAILURES and failed >= WARN_AT * total:
        level = Level.CRITICAL if failed >= CRITICAL_AT * total else Level.WARNING
        text = f"{share(failed / total).text} of requests failed {RECENT_TEXT}"
        advice = f"{failed:,} were answered with a 5xx status. The web processes' log has the causes."
        found.troubles.append(Trouble(level, "failing", text, advice))
    if shed:
        advice = "A concurrency limit, or the server's threads and queue, had no room for them in time."
        text = f"Shed {plural(shed, 'request')} {RECENT_TEXT}"
        found.troubles.append(Trouble(Level.WARNING, "shed", text, advice))
    slow = duration(recent.quantile(ANSWERED, 0.95)).text
    found.headlines = {
        "requests": count(total, level=level, note=f"{failed:,} failed, p95 {slow}" if total else ""),
        "shed requests": count(shed, level=Level.WARNING, note=f"{_abandoned(recent):,} abandoned"),
    }
    return found


def _all(counts: Counts) -> int:
    """Count all requests, including cache hits served before Django, but not health probes."""
    return counts.total(ANSWERED, "front.answered") - counts.total("front.answered", app="health")


def _overloaded(counts: Counts) -> int:
    return counts.total("inbound.refused", code=OverBudget.code)


def _shed(counts: Counts) -> int:
    return _overloaded(counts) + counts.total("inbound.limited")


def _abandoned(counts: Counts) -> int:
    return counts.total(ANSWERED, status="499")


def _failed(counts: Counts) -> int:
    errors = sum(n for status, n in counts.by(ANSWERED, "status").items() if status.startswith("5"))
    return max(0, errors - _overloaded(counts))


def _served(counts: Counts) -> int:
    return max(0, _all(counts) - _failed(counts) - _shed(counts) - _abandoned(counts))


CHARTS = [
    Chart(
        "Requests",
        [
            Layer("served", "calm", _served),
            Layer("abandoned", "grey", _abandoned),
            Layer("shed", "warm", _shed),
            Layer("failed", "bad", _failed),
        ],
    ),
    Chart(
        "Response time",
        [
            Layer("p95", "pale", lambda counts: counts.quantile(ANSWERED, 0.95)),
            Layer("median", "calm", lambda counts: counts.quantile(ANSWERED, 0.5)),
        ],
        durations=True,
    ),
]
