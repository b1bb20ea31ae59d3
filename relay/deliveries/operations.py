"""Operators' actions on deliveries, with auditing. The admin, the REST API and the command call these."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from django.db import transaction

from relay.deliveries import limiters, overview, transitions, wakeups
from relay.deliveries.states import CANCELLABLE, REPLAYABLE, SETTLEABLE, State
from relay.models import Delivery, Pause
from seawall import cancellation
from seawall.errors import SeawallError
from seawall.interfaces import operators
from seawall.interfaces.history.actions import Action
from seawall.interfaces.parsing import spelled_as


class NoSuchUpstream(SeawallError):
    pass


@dataclass(frozen=True)
class DeliveryAction(Action[Delivery]):
    noun = "delivery"

    transition: Callable[[Delivery, str], bool]

    def change(self, row: Delivery, actor: str, *, recorded: bool) -> bool:
        cancellation.check()
        with cancellation.shield(), transaction.atomic():
            if (changed := self.transition(row, actor)) and recorded:
                self.record(actor, str(row.id))
        return changed


class _ReplayInOrder(DeliveryAction):
    @property
    def rule(self) -> str:
        return f"{super().rule} {OVERTAKEN}"


OVERTAKEN = (
    "One that a later write with its order key has overtaken could undo that write, so it is replayed "
    "only with your consent: `--out-of-order`, or `out_of_order` in the API."
)

REPLAY = _ReplayInOrder("replay", "replayed", REPLAYABLE, [State.FAILED], transitions.replay)
REPLAY_OUT_OF_ORDER = DeliveryAction(
    "replay",
    "replayed",
    REPLAYABLE,
    [State.FAILED],
    partial(transitions.replay, out_of_order=True),
    note=" even if out of order",
)
RESEND = DeliveryAction("resend", "resent", SETTLEABLE, SETTLEABLE, transitions.resend)
CANCEL = DeliveryAction("cancel", "cancelled", CANCELLABLE, [State.PENDING], transitions.cancel)
SETTLE = {
    verdict.value: DeliveryAction(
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
