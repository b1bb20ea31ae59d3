"""The subcommands that list jobs or deliveries, show one, and act on many."""

import time
from collections.abc import Callable
from typing import Any, Generic
from uuid import UUID

from django.core.management.base import CommandError, CommandParser

from seawall.formatting import many, plural
from seawall.interfaces.commands.verbs import VerbCommand, typed
from seawall.interfaces.history.actions import Action, Progress
from seawall.interfaces.history.selection import Row, Selection

MAX_LISTED = 10_000
PROGRESS_EVERY = 1.0


class HistoryCommand(VerbCommand, Generic[Row]):
    requires_system_checks = []

    select: type[Selection[Row]]
    noun: str

    def add_list(self, method: Callable[..., Any]) -> None:
        self._add_filters(self.add_paging(self.verb(method, "list")))

    def add_paging(self, parser: CommandParser) -> CommandParser:
        parser.add_argument("--limit", type=typed(_limit), default=50, help="how many; by default 50")
        parser.add_argument("--before", type=typed(self.read_id), metavar="ID", help="go on after this one")
        return parser

    def add_show(self, method: Callable[..., Any]) -> None:
        self.verb(method).add_argument("id", type=typed(self.read_id), help=f"the {self.noun}'s id")

    def add_action(self, method: Callable[..., Any]) -> CommandParser:
        parser = self.verb(method, method.__name__.replace("_", "-"))
        parser.add_argument("ids", nargs="*", type=typed(self.read_id), metavar="ID", help="or use filters")
        parser.add_argument("--dry-run", action="store_true", help=f"only count the {many(self.noun)}")
        self._add_filters(parser)
        return parser

    def read_id(self, text: str) -> UUID:
        try:
            return UUID(text.strip())
        except ValueError:
            advice = f"`seawall {many(self.noun)} list` shows them"
            raise ValueError(f"{text!r:.60} is not a {self.noun}'s id; {advice}") from None

    def listed(self, limit: int, before: UUID | None, **options: Any) -> list[Row]:
        return self.page(self.select.matching(self._filters(options)).newest(limit + 1, before), limit)

    def page(self, rows: list[Any], limit: int) -> list[Any]:
        if len(rows) > limit:
            self.note(f"There are older ones: add --before {rows[limit - 1].pk}")
        return rows[:limit]

    def one(self, id: UUID) -> Row:
        if (row := self.select.of([id]).rows.first()) is None:
            raise CommandError(f"There is no {self.noun} {id}. It may have been pruned.")
        return row

    def apply(
        self, action: Action[Row], ids: list[UUID], json: bool, dry_run: bool = False, **options: Any
    ) -> Any:
        filters = self._filters(options)
        if bool(ids) == bool(filters):
            raise CommandError("Give either ids, or filters such as --state failed.", returncode=2)
        selection = self.select.of(ids) if ids else self.select.matching(filters)
        if "state" in filters and filters["state"].strip().lower() not in action.states:
            raise CommandError(action.rule)
        if warning := self.warning(action, selection):
            self.note(warning)
        if dry_run:
            would = action.preview(selection)
            said = f"{plural(would.changed, self.noun)} would be {action.done}.{action.also(would, 'would')}"
            return {"would_change": would.changed} | would.extras if json else said
        done = action.apply(selection, self.actor, bounded=False, progress=self.progress(action.done))
        counts = {"changed": done.changed, "skipped": done.skipped} | done.extras
        result = counts if json else action.summary(done)
        problems = [
            f"{plural(count, self.noun)} not {action.done}. {why}" for why, count in done.refused.items()
        ]
        if (left := done.skipped - done.refused.total()) and ids:
            problems.append(f"{plural(left, self.noun)} not found, or in another state. {action.rule}")
        elif left:
            self.note(f"{plural(left, self.noun)} skipped. {action.rule}")
        if problems:
            self.report(result, as_json=json)
            raise CommandError(" ".join(problems))
        return result

    def warning(self, action: Action[Row], selection: Selection[Row]) -> str:
        """What to say before the action, and in a dry run."""
        return ""

    def progress(self, done: str) -> Progress:
        last = time.monotonic()

        def tell(count: int) -> None:
            nonlocal last
            if time.monotonic() - last >= PROGRESS_EVERY:
                last = time.monotonic()
                self.note(f"{plural(count, self.noun)} {done} so far")

        return tell

    def _add_filters(self, parser: CommandParser) -> None:
        group = parser.add_argument_group("filters")
        for name, each in self.select.filter_set.base_filters.items():
            words = ", ".join(word for word, _ in each.extra.get("choices", ()))
            told = each.extra["help_text"] + (f": {words}" if words else "")
            group.add_argument(f"--{name.replace('_', '-')}", help=told)

    def _filters(self, options: dict[str, Any]) -> dict[str, str]:
        names = self.select.filter_set.base_filters
        return {name: options[name] for name in names if options.get(name) is not None}


def _limit(text: str) -> int:
    if not (text.strip().isdecimal() and 1 <= int(text) <= MAX_LISTED):
        raise ValueError(f"give a number from 1 to {MAX_LISTED}")
    return int(text)
