"""What an operator does to a selection, with its audit record."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import ClassVar, Generic
from uuid import UUID

from seawall import cancellation, operators
from seawall.formatting import either, many, plural
from seawall.ids import new_id
from seawall.interfaces.history.selection import Row, Selection

# Limits on the rows and seconds of one HTTP request. A command has no such limits.
MAX_AT_ONCE = 1000
MAX_WORK_DURATION = 10.0
IDS_IN_A_RECORD = 1000

Progress = Callable[[int], object]
# A step is a cursor and the rows to change together. If the action stops before this step, passing that
# cursor as `after` resumes it here.
Step = tuple[UUID, Sequence[Row]]
START = UUID(int=0)


@dataclass
class Applied:
    changed: int = 0
    skipped: int = 0  # Chosen by id but missing or in another state, or changed by someone else meanwhile.
    outdated: int = 0  # Those of `skipped` that have changed since a page showed them.
    # How many of `skipped` were refused, for each reason that `Action.refusal` gave.
    refused: Counter[str] = field(default_factory=Counter)
    stopping: int = 0  # Those of `changed` that were running, and so have only been asked to stop.
    # The rows that depend on the changed ones, and so are changed with them.
    follow_ups: set[UUID] = field(default_factory=set)
    next: UUID | None = None  # If it stopped early, the `after` with which to go on.

    @property
    def extras(self) -> dict[str, int]:
        """The counts that JSON has only if they are not zero."""
        counts = {"stopping": self.stopping, "follow_ups": len(self.follow_ups)}
        return {name: count for name, count in counts.items() if count}


@dataclass(frozen=True)
class Action(ABC, Generic[Row]):
    noun: ClassVar[str]
    takes_oldest_first: ClassVar[bool] = True

    verb: str
    done: str
    states: Collection[str]
    # The states to use when the filters name none, so that a bulk retry does not revive cancelled rows.
    usual_states: Collection[str]
    note: str = field(default="", kw_only=True)  # For the audit record.

    @abstractmethod
    def change(self, row: Row, actor: str, *, recorded: bool, stamp: str | None = None) -> bool:
        """Act on one row, and `record` that in the same transaction.

        Return False if its state forbade it, or if it no longer has `stamp` once it is locked.
        """

    def change_all(self, rows: Sequence[Row], selection: Selection[Row], actor: str) -> list[Row]:
        """Act on the rows of one step, and return those that were changed."""
        recorded, shown = bool(selection.ids), selection.shown
        return [row for row in rows if self.change(row, actor, recorded=recorded, stamp=shown.get(row.pk))]

    def question(self, which: str) -> str:
        return f"{self.verb.capitalize()} {which}?"

    @property
    def rule(self) -> str:
        return f"Only {either(self.states)} {many(self.noun)} can be {self.done}."

    def refusal(self, row: Row) -> str:
        """Why a row was left alone although its state allows the action, if there is such a reason."""
        return ""

    def is_stopping(self, row: Row) -> bool:
        """Return whether `row` is running and was only asked to stop, so that it may still finish."""
        return False

    def follow_ups(self, rows: Sequence[Row], known: Collection[UUID]) -> set[UUID]:
        """Return the rows that would be changed along with `rows`.

        Together with those already `known`, there are at most `MAX_AT_ONCE`.
        """
        return set()

    def summary(self, applied: Applied) -> str:
        said = f"{plural(applied.changed - applied.stopping, self.noun)} {self.done}."
        if applied.stopping:
            asked = f"{plural(applied.stopping, f'running {self.noun}')} asked to stop, and may still finish."
            said = asked if applied.stopping == applied.changed else f"{said} {asked}"
        return said + self.also(applied, "will")

    def also(self, applied: Applied, tense: str) -> str:
        count = len(applied.follow_ups)
        others = plural(count, f"follow-up {self.noun}", count >= MAX_AT_ONCE)
        return f" {others} {tense} be {self.done} too." if count else ""

    def preview(self, selection: Selection[Row]) -> Applied:
        """What `apply` would do, if nothing changed meanwhile."""
        applied = Applied()
        for row in self.targets(selection):
            applied.changed += 1
            applied.follow_ups |= self.follow_ups([row], applied.follow_ups)
            applied.follow_ups.discard(row.pk)
        return applied

    def record(self, actor: str, target: str, ids: Collection[UUID] = ()) -> None:
        operators.record(actor, f"{many(self.noun)}.{self.verb}", target + self.note, ids)

    def states_in(self, selection: Selection[Row]) -> Collection[str]:
        return self.states if selection.ids or "state" in selection.filters else self.usual_states

    def candidates(self, selection: Selection[Row], after: UUID | None) -> Iterator[Row]:
        """The selected rows that it applies to, oldest first."""
        rows = selection.oldest_first(self.states_in(selection), after)
        start = new_id()  # Rows that keep arriving must not keep this going.
        return rows if selection.ids else takewhile(lambda row: row.pk < start, rows)

    def steps(self, selection: Selection[Row], after: UUID | None) -> Iterator[Step[Row]]:
        for row in self.candidates(selection, after):
            yield after or START, [row]
            after = row.pk

    def targets(self, selection: Selection[Row], after: UUID | None = None) -> Iterator[Row]:
        """The selected rows that it applies to, in the order in which it takes them."""
        return (row for _, rows in self.steps(selection, after) for row in rows)

    def apply(
        self,
        selection: Selection[Row],
        actor: str,
        *,
        after: UUID | None = None,
        bounded: bool = True,
        progress: Progress = lambda changed: None,
    ) -> Applied:
        """Each step has its own transaction, so an interruption keeps what was done, and its record."""
        ids, applied, stop_at, seen = selection.ids, Applied(), time.monotonic() + MAX_WORK_DURATION, 0
        left = set(ids)
        unrecorded: list[UUID] = []

        def record_batch() -> None:  # A record for each row of a large backlog would push out all others.
            with cancellation.shield():
                self.record(actor, f"{plural(len(unrecorded), self.noun)} ({selection})", unrecorded)
            unrecorded.clear()

        try:
            for resume_after, rows in self.steps(selection, after):
                if bounded and seen and (seen + len(rows) > MAX_AT_ONCE or time.monotonic() > stop_at):
                    applied.next = resume_after
                    break
                # Find the follow-ups first, since a worker may act on them straight after the change.
                follow_ups = self.follow_ups(rows, applied.follow_ups)
                if changed := self.change_all(rows, selection, actor):
                    applied.follow_ups |= follow_ups
                    applied.follow_ups -= {row.pk for row in changed}
                seen += len(rows)
                applied.changed += len(changed)
                applied.skipped += len(rows) - len(changed)
                unchanged = (row for row in rows if row not in changed) if len(changed) < len(rows) else ()
                applied.refused.update(filter(None, map(self.refusal, unchanged)))
                left.difference_update(row.pk for row in changed)
                for row in () if ids else changed:
                    unrecorded.append(row.pk)
                    if len(unrecorded) == IDS_IN_A_RECORD:
                        record_batch()
                applied.stopping += sum(map(self.is_stopping, changed))
                progress(applied.changed)
        finally:
            if unrecorded:
                record_batch()
        if ids:
            left = {id for id in left if (not after or id > after) and id <= (applied.next or id)}
            left -= applied.follow_ups
            applied.skipped = len(left)
            shown = selection.rows.filter(id__in=left & selection.shown.keys()).defer(*selection.bulky)
            applied.outdated = sum(selection.stamp(row) != selection.shown[row.pk] for row in shown)
        return applied
