import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from django.core.management.base import BaseCommand, CommandParser
from django.core.serializers.json import DjangoJSONEncoder

from seawall.formatting import one_line, timestamp
from seawall.interfaces.hints import as_typed


class Reporting(BaseCommand):
    """A command that prints its result as a table, or with `--json` as JSON."""

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", help="print JSON")

    def note(self, text: str) -> None:
        """Say something beside the result, and not in the colour of an error."""
        self.stderr.write(as_typed(text), style_func=str)

    def report(self, result: Any, as_json: bool) -> None:
        """Print text, a mapping, or rows that are mappings."""
        if as_json:
            self.stdout.write(json.dumps(result, cls=DjangoJSONEncoder, indent=2))
        elif isinstance(result, str):
            self.stdout.write(as_typed(result))
        elif isinstance(result, Mapping):
            self._table([[f"{name}:", value] for name, value in result.items()])
        elif result:
            self._table([[name.upper() for name in result[0]], *(list(row.values()) for row in result)])
        else:
            self.note("Nothing to show.")

    def _table(self, rows: Sequence[Sequence[Any]]) -> None:
        cells = [[_cell(value) for value in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            self.stdout.write("  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value)) or None
    if isinstance(value, datetime):
        value = timestamp(value)
    if isinstance(value, bool):
        value = "yes" if value else "no"
    return "-" if value is None else one_line(as_typed(str(value)))
