from health import Status, report
from seawall.panels import Gauge, Level, Panel, Trouble, admin_url, word
from seawall.telemetry.series import Counts

_LEVELS = {Status.HEALTHY: Level.OK, Status.DEGRADED: Level.WARNING, Status.UNHEALTHY: Level.CRITICAL}
_REPORTED_ELSEWHERE = {"breakers", "deliveries", "oldest_job"}  # Their own panels report these, with links.


def panel(recent: Counts | None) -> Panel:
    health = report()
    found = Panel(admin_url("seawall_health_healthcheck_changelist"))
    for check in health.checks:
        level = _LEVELS[check.status]
        if level is Level.CRITICAL or (level is Level.WARNING and check.name not in _REPORTED_ELSEWHERE):
            text = f"The {check.name} check is {check.status}"
            found.troubles.append(Trouble(level, check.name, text, check.detail, found.url))
        meaning = "0 if the check is Healthy, 1 if Degraded and 2 if Unhealthy."
        found.gauges.append(Gauge("health", meaning, list(Status).index(check.status), {"check": check.name}))
    passing = sum(check.status is Status.HEALTHY for check in health.checks)
    note = f"{passing} of {len(health.checks)} checks pass"
    found.headlines["health"] = word(health.status, found.url, _LEVELS[health.status], note)
    return found
