from seawall.panels import Figure, Gauge, Level, Panel, word
from seawall.processes import presence
from seawall.sql import clock
from seawall.telemetry.series import Counts


def panel(recent: Counts | None) -> Panel:
    found = Panel(
        flower="workers",
        empty="None is running. Use `seawall up` or `celery -A project worker` and `celery -A project beat`.",
    )
    now = clock.now()
    running = {role: presence.present(role) for role in ("worker", "beat")}
    for role, processes in running.items():
        for process in sorted(processes, key=lambda each: (each.host, each.pid)):
            age = max(0, round((now - process.last_seen).total_seconds()))
            found.rows.append(
                {
                    "role": word(role),
                    "host": word(process.host),
                    "pid": Figure(process.pid, str(process.pid)),
                    "last seen": Figure(age, f"{age} s ago"),
                }
            )
        meaning = "Background processes that were alive in the last 30 seconds."
        found.gauges.append(Gauge("processes", meaning, len(processes), {"role": role}))
    workers, note = len(running["worker"]), "beat is running" if running["beat"] else "no beat"
    found.headlines["workers"] = Figure(workers, str(workers), "", None if workers else Level.WARNING, note)
    return found
