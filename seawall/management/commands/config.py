import difflib
import json
from typing import Any

from django.core.management import CommandError, CommandParser

from seawall.config.effective import effective, flattened
from seawall.formatting import one_line
from seawall.interfaces.commands import Reporting
from seawall.interfaces.parsing import spelled_as


class Command(Reporting):
    help = (
        "Print the settings in effect, defaults included, with secrets hidden. Durations are in seconds and "
        "sizes in bytes. Exits with 1 if the configuration cannot be used."
    )
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "key", nargs="?", default="", help="only this part, such as upstreams.weather.retry"
        )
        super().add_arguments(parser)

    def handle(self, *args: Any, key: str, **options: Any) -> None:
        key, value = _part(effective(), key)
        if options["json"]:
            self.report(value, as_json=True)
        else:
            for name, each in flattened(value, key):
                self.stdout.write(one_line(f"{name} = {json.dumps(each, ensure_ascii=False)}"))


def _part(value: Any, key: str) -> tuple[str, Any]:
    path: list[str] = []
    for asked in filter(None, map(str.strip, key.strip(" []").split("."))):
        names = list(value) if isinstance(value, dict) else []
        if (name := spelled_as(asked, names)) not in names:
            close = difflib.get_close_matches(asked.lower(), names, n=1)
            known = ", ".join(names) or "none"
            hint = f"Did you mean {close[0]}?" if close else f"The keys there are: {known}."
            raise CommandError(one_line(f"There is no setting {'.'.join([*path, asked])}. {hint}"))
        path.append(name)
        value = value[name]
    return ".".join(path), value
