from django.conf import settings

from seawall.config import file, parse
from seawall.errors import ConfigError
from seawall.panels import Level, Panel, Trouble
from seawall.processes import configurations
from seawall.processes.configurations import Running
from seawall.redis import RedisDown
from seawall.telemetry.series import Counts

MAX_NAMED = 5


def panel(recent: Counts | None) -> Panel:
    """Warn when running processes differ from the configuration file or from each other."""
    found, wanted = Panel(), None
    if path := getattr(settings, "SEAWALL_FILE", None):
        try:
            wanted = configurations.digest(parse(file.read(path) if path.exists() else {}, str(path)))
        except ConfigError as error:
            text, advice = f"{path.name} has a mistake, so it is not in use", " ".join(str(error).split())
            found.troubles.append(Trouble(Level.WARNING, "invalid", text, advice))
    try:
        running = configurations.running()
    except RedisDown:
        return found
    if wanted and path and (outdated := [each for each in running if each.digest != wanted]):
        advice = f"Run `seawall reload`, or restart them: {_names(outdated)}."
        found.troubles.append(
            Trouble(Level.WARNING, "differs", f"Running processes differ from {path.name}", advice)
        )
    elif len({each.digest for each in running}) > 1:
        others = [each for each in running if each.digest != running[0].digest]
        advice = f"These differ from {_names(running[:1])}: {_names(others)}. Restart the outdated ones."
        found.troubles.append(
            Trouble(Level.WARNING, "differs", "Running processes have different settings", advice)
        )
    return found


def _names(processes: list[Running]) -> str:
    names = [f"{each.role} (process {each.pid} on {each.host})" for each in processes[:MAX_NAMED]]
    return ", ".join(names) + (
        f" and {len(processes) - MAX_NAMED} more" if len(processes) > MAX_NAMED else ""
    )
