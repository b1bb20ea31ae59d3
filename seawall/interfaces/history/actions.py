"""What an operator does to a selection, with its audit record."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import ClassVar, Generic
from uuid import UUID

from seawall import cancellation
from seawall.ids import new_id
from seawall.interfaces import operators
from seawall.interfaces.formatting import either, many, plural
from seawall.interfaces.history.selection import Row, Selection

# Limits on the rows and seconds of one HTTP request. A command has no such limits.
MAX_AT_ONCE = 1000
MAX_WORK_DURATION = 10.0
IDS_IN_A_RECORD = 1000

Progress = Callable[[int], object]


@dataclass
class Applied:
    changed: int = 0
    skipped: int = 0  # Chosen by id but missing or in another state, or changed by someone else meanwhile.
    stopping: int = 0  # Those of `changed` that were running, and so have only been asked to stop.
    next: UUID | None = None  # If it stopped early, the `after` with which to go on.


@dataclass(frozen=True)
class Action(ABC, Generic[Row]):
    noun: ClassVar[str]

    verb: str
    done: str
    states: Collection[str]
    # The states to use when the filters name none, so that a bulk retry does not revive cancelled rows.
    usual_states: Collection[str]
    note: str = field(default="", kw_only=True)  # For the audit record.

    @abstractmethod
    def change(self, row: Row, actor: str, *, recorded: bool) -> bool:
        """Act on one row, and `record` that in the same transaction. False if its state forbade it."""

    @property
    def rule(self) -> str:
        return f"Only {either(self.states)} {many(self.noun)} can be {self.done}."

    def is_stopping(self, row: Row) -> bool:
        """Whether the change that was just made to `row` is only a request, which it may outrun."""
        return False

    def summary(self, applied: Applied) -> str:
        done = f"{plural(applied.changed - applied.stopping, self.noun)} {self.done}."
        if not applied.stopping:
            return done
        asked = f"{plural(applied.stopping, f'running {self.noun}')} asked to stop, and may still finish."
        return asked if applied.stopping == applied.changed else f"{done} {asked}"

    def record(self, actor: str, target: str, ids: Collection[UUID] = ()) -> None:
        operators.record(actor, f"{many(self.noun)}.{self.verb}", target + self.note, ids)

    def targets(self, selection: Selection[Row], after: UUID | None = None) -> Iterator[Row]:
        """The selected rows that it applies to, oldest first."""
        if selection.ids:
            return selection.oldest_first(self.states, after)
        states = self.states if "state" in selection.filters else self.usual_states
        start = new_id()  # Rows that keep arriving must not keep this going.
        return takewhile(lambda row: row.pk < start, selection.oldest_first(states, after))

    def apply(
        self,
        selection: Selection[Row],
        actor: str,
        *,
        after: UUID | None = None,
        bounded: bool = True,
        progress: Progress = lambda changed: None,
    ) -> Applied:
        """Each row has its own transaction, so an interruption keeps what was done, and its record."""
        ids, applied, stop_at, last = selection.ids, Applied(), time.monotonic() + MAX_WORK_DURATION, None
        unrecorded: list[UUID] = []

        def record_batch() -> None:  # A record for each row of a large backlog would push out all others.
            with cancellation.shield():
                self.record(actor, f"{plural(len(unrecorded), self.noun)} ({selection})", unrecorded)
            unrecorded.clear()

        try:
            for seen, row in enumerate(self.targets(selection, after)):
                if bounded and last and (seen == MAX_AT_ONCE or time.monotonic() > stop_at):
                    applied.next = last
                    break
                changed = self.change(row, actor, recorded=bool(ids))
                applied.changed += changed
                applied.skipped += not changed
                applied.stopping += changed and self.is_stopping(row)
                if changed and not ids:
                    unrecorded.append(row.pk)
                if len(unrecorded) == IDS_IN_A_RECORD:
                    record_batch()
                last = row.pk
                progress(applied.changed)
        finally:
            if unrecorded:
                record_batch()
        if ids:
            reached = [id for id in ids if (not after or id > after) and id <= (applied.next or id)]
            applied.skipped = len(reached) - applied.changed
        return applied
