from typing import Any

from django.core.management import CommandParser

from dashboard import overview
from dashboard.overview import Overview
from seawall.formatting import RECENT_TEXT
from seawall.interfaces.commands import Reporting
from seawall.panels import Figure, Level


class Command(Reporting):
    help = "Say what is wrong right now, as the admin's home page does. Exits with 1 if anything is critical."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--fail",
            type=lambda text: text.strip().lower(),
            choices=[Level.WARNING.value, Level.CRITICAL.value, "never"],
            default=Level.CRITICAL.value,
            help="exit with 1 on trouble of this level or worse (default: critical)",
        )
        super().add_arguments(parser)

    def handle(self, *args: Any, fail: str, json: bool, **_: Any) -> None:
        status = overview.collect()
        if json:
            self.report(_as_data(status), as_json=True)
        else:
            self._print(status)
        if fail != "never" and status.level.rank >= Level(fail).rank:
            raise SystemExit(1)

    def _print(self, status: Overview) -> None:
        self.stdout.write(f"{status.verdict}.")
        if status.troubles:
            self._table([[each.level.upper(), f"{each.text}. {each.advice}"] for each in status.troubles])
        traffic = "traffic is unknown without Redis" if status.history is None else f"traffic {RECENT_TEXT}"
        self._heading(f"Now ({traffic})")
        self._table([[label, figure.text, figure.note] for label, figure in status.headlines.items()])
        for name, panel in status.panels.items():
            if panel.rows or panel.empty:
                self._heading(name.capitalize())
                rows = [{column: _text(figure) for column, figure in row.items()} for row in panel.rows]
                self.report(rows or panel.empty, as_json=False)
                if rows and panel.note:
                    self.stdout.write(panel.note)

    def _heading(self, text: str) -> None:
        self.stdout.write(f"\n{text}", self.style.MIGRATE_HEADING)


def _text(figure: Figure) -> str:
    return f"{figure.text} ({figure.note})" if figure.note else figure.text


def _as_data(status: Overview) -> dict[str, Any]:
    def values(figures: dict[str, Figure]) -> dict[str, Any]:
        return {label.replace(" ", "_"): figure.value for label, figure in figures.items()}

    return {
        "level": status.level,
        "troubles": [
            {"level": each.level, "key": each.key, "text": each.text, "advice": each.advice, "url": each.url}
            for each in status.troubles
        ],
        "now": values(status.headlines),
        "notes": {name: panel.note for name, panel in status.panels.items() if panel.note},
        **{name: list(map(values, it.rows)) for name, it in status.panels.items() if it.rows or it.empty},
    }
