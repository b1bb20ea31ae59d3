"""Operators' actions on deliveries, with auditing. The admin, the REST API and the command call these."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar
from uuid import UUID

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from relay.deliveries import limiters, lines, ordering, overview, transitions, wakeups
from relay.deliveries.selection import DeliverySelection
from relay.deliveries.states import CANCELLABLE, REPLAYABLE, SETTLEABLE, State
from relay.models import Delivery, Pause
from seawall import cancellation, operators
from seawall.errors import SeawallError
from seawall.interfaces.history.actions import START, Action, Applied, Progress, Step
from seawall.interfaces.history.selection import Selection
from seawall.interfaces.parsing import spelled_as
from seawall.sql.transactions import bounded_transaction

_READ_AT_ONCE = 200


class NoSuchUpstream(SeawallError):
    pass


@dataclass(frozen=True)
class DeliveryAction(Action[Delivery]):
    noun = "delivery"

    transition: Callable[[Delivery, str], bool]

    def change(self, row: Delivery, actor: str, *, recorded: bool, stamp: str | None = None) -> bool:
        cancellation.check()
        with cancellation.shield(), transaction.atomic():
            if stamp is not None and not (transitions.lock(row) and DeliverySelection.stamp(row) == stamp):
                return False
            if (changed := self.transition(row, actor)) and recorded:
                self.record(actor, str(row.id))
        return changed


class _OnEnded(DeliveryAction):
    """An action on deliveries that had already ended when it began, and have not changed since.

    Settling or resending one delivery lets the next with its order key go. If that one then ends as unknown
    too, nobody has looked it up, so the same action must not take it.
    """

    def change(self, row: Delivery, actor: str, *, recorded: bool, stamp: str | None = None) -> bool:
        return super().change(row, actor, recorded=recorded, stamp=stamp or DeliverySelection.stamp(row))

    def steps(self, selection: Selection[Delivery], after: UUID | None) -> Iterator[Step[Delivery]]:
        ended = selection.rows.exclude(finished_at__gt=timezone.now())
        return super().steps(replace(selection, rows=ended), after)


class _ByLine(DeliveryAction):
    """An action that handles deliveries with a shared order key (a line) together, in `line_of` order."""

    step_size: ClassVar[int] = 1

    def line_of(self, delivery: Delivery) -> list[UUID]:
        raise NotImplementedError

    def steps(self, selection: Selection[Delivery], after: UUID | None) -> Iterator[Step[Delivery]]:
        selected = selection.rows.filter(state__in=self.states_in(selection)).defer(*Delivery.BULKY)
        taken: set[UUID] = set()
        resume_after = after or START
        for oldest in self.candidates(selection, after):
            if oldest.id in taken:
                pass
            elif len(selection.ids) == 1 or len(line := self.line_of(oldest)) < 2:
                yield resume_after, [oldest]
            else:
                line = [id for id in line if id not in taken and id > (after or START)]
                taken.update(line)
                for ids in lines.chunks(line, _READ_AT_ONCE):
                    found = {row.id: row for row in selected.filter(id__in=ids)}
                    for rows in lines.chunks([found[id] for id in ids if id in found], self.step_size):
                        yield resume_after, rows
                if oldest.id not in taken:  # It has released its keys since it was read.
                    yield resume_after, [oldest]
            resume_after = oldest.id


class _Cancel(_ByLine):
    """Cancels a line from its back, since cancelling the first delivery would let the next one be sent."""

    takes_oldest_first = False

    def line_of(self, delivery: Delivery) -> list[UUID]:
        return lines.in_line_with(delivery)[::-1]


class _Replay(_OnEnded, _ByLine):
    """Replays a line from its front, since a later delivery that is sent first would overtake the others.

    A step has one transaction, so that a pending delivery further back cannot go between two of them.
    """

    step_size = 100

    def line_of(self, delivery: Delivery) -> list[UUID]:
        return lines.replayable_with(delivery)

    def change(self, row: Delivery, actor: str, *, recorded: bool, stamp: str | None = None) -> bool:
        with bounded_transaction():
            ordering.lock_for_requeue(row)
            return super().change(row, actor, recorded=recorded, stamp=stamp)

    def change_all(
        self, rows: Sequence[Delivery], selection: Selection[Delivery], actor: str
    ) -> list[Delivery]:
        cancellation.check()
        with cancellation.shield(), bounded_transaction():
            return super().change_all(rows, selection, actor)


class _SendNow(DeliveryAction):
    @property
    def rule(self) -> str:
        return "Only pending deliveries can be sent now, and not before the time that their caller asked for."

    def question(self, which: str) -> str:
        return f"Send {which} now?"

    def candidates(self, selection: Selection[Delivery], after: UUID | None) -> Iterator[Delivery]:
        return super().candidates(replace(selection, rows=selection.rows.filter(_is_due())), after)

    def apply(
        self,
        selection: Selection[Delivery],
        actor: str,
        *,
        after: UUID | None = None,
        bounded: bool = True,
        progress: Progress = lambda changed: None,
    ) -> Applied:
        """Send the deliveries now, and treat their upstreams' outages as over.

        Ending an outage too early can leave more writes unknown, so only the first page of a selection does
        it.
        """
        names = selection.rows.filter(_is_due()).order_by().values_list("upstream", flat=True).distinct()
        upstreams = [] if after else sorted(names)
        applied = super().apply(selection, actor, after=after, bounded=bounded, progress=progress)
        if applied.changed:
            limiters.end_outages(upstreams)
            transaction.on_commit(wakeups.send)
        return applied


def _is_due() -> Q:
    return Q(state=State.PENDING, due_at__lte=timezone.now())


class _ReplayInOrder(_Replay):
    @property
    def rule(self) -> str:
        return f"{super().rule} {OVERTAKEN}"


OVERTAKEN = (
    "One that a later write with its order key has overtaken could undo that write, so it is replayed "
    "only with your consent: `--out-of-order`, or `out_of_order` in the API."
)

REPLAY = _ReplayInOrder("replay", "replayed", REPLAYABLE, [State.FAILED], transitions.replay)
REPLAY_OUT_OF_ORDER = _Replay(
    "replay",
    "replayed",
    REPLAYABLE,
    [State.FAILED],
    partial(transitions.replay, out_of_order=True),
    note=" even if out of order",
)
RESEND = _OnEnded("resend", "resent", SETTLEABLE, SETTLEABLE, transitions.resend)
CANCEL = _Cancel("cancel", "cancelled", CANCELLABLE, [State.PENDING], transitions.cancel)
SEND_NOW = _SendNow(
    "send-now", "queued to be sent now", [State.PENDING], [State.PENDING], transitions.send_now
)
SETTLE = {
    verdict.value: _OnEnded(
        "settle",
        f"settled as {verdict}",
        SETTLEABLE,
        SETTLEABLE,
        partial(transitions.settle, arrived=verdict == State.DELIVERED),
        note=f" as {verdict}",
    )
    for verdict in (State.DELIVERED, State.FAILED)
}


def backlog_of(upstream: str) -> overview.Backlog:
    backlogs = {each.upstream: each for each in overview.backlogs()}
    if found := backlogs.get(spelled_as(upstream, backlogs)):
        return found
    known = ", ".join(backlogs) or "none"
    raise NoSuchUpstream(f"The relay has no upstream {upstream!r:.60}. It has: {known}.")


def set_paused(upstream: str, paused: bool, actor: str) -> tuple[overview.Backlog, bool]:
    """Pause or resume an upstream. Return its backlog, and whether anything changed."""
    backlog = backlog_of(upstream)
    name = backlog.upstream
    with transaction.atomic():
        if paused:
            pause, changed = Pause.objects.get_or_create(upstream=name)
        elif changed := bool(Pause.objects.filter(upstream=name).delete()[0]):
            limiters.end_outages([name])  # The time of the pause does not count towards `give_up_after`.
            transaction.on_commit(wakeups.send)
        if changed:
            operators.record(actor, "deliveries.pause" if paused else "deliveries.resume", name)
    return replace(backlog, paused_at=pause.paused_at if paused else None), changed
