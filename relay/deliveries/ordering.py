"""Order keys: deliveries with the same key go one at a time, in the order in which they were accepted.

A delivery has a `Turn` in the line of each of its keys. Storing it only adds those. A sender lets it start
when no other turn holds one of its keys or waits ahead of it, and its turns then hold the keys until it ends.
Otherwise the sender parks it, by clearing its `run_at`, until the turn ahead is released. Both
happen under the lock of the upstream's `Limiter`, so no release can miss a parked delivery.

All lines are ordered by one clock, the database's, so two deliveries never wait for each other.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import UUID

from django.db import connection
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Least, Now

from jobs.sql import batches, rows
from relay.config.path_patterns import filled
from relay.deliveries.fingerprints import Write
from relay.deliveries.states import CLOSED, State, TurnState
from relay.errors import BadOrderKey
from relay.messages import headers, targets
from relay.models import Delivery, Limiter, OrderKey, Turn
from relay.routes import Route
from seawall.formatting import one_line
from seawall.sql import clock

MAX_KEY_LENGTH = 255
BATCH = 500

_ORDERED_BY_PATH = ("PUT", "PATCH", "DELETE")
_PATH = "(path)"  # It owns the keys that are paths, so that they differ from any that someone has chosen.
_NOW: Any = Now()
_DELIVERIES, _TURNS = Delivery._meta.db_table, Turn._meta.db_table
_MAY_BE_PROCESSED = Q(delivery__in_doubt=True) | Q(delivery__state__in=[State.RUNNING, State.DELIVERED])
_BEHIND = Q(place__gt=OuterRef("place")) | Q(place=OuterRef("place"), id__gt=OuterRef("id"))
# The turn that goes next with a key: its holder, or else the first that waits. The states sort as done,
# holding and waiting, so this reads one entry of the index.
_HEAD = f"""
    SELECT head.delivery_id FROM {_TURNS} AS head WHERE head.digest = turn.digest AND head.state > 'done'
    ORDER BY head.state, head.place, head.id LIMIT 1
"""


class Keys(NamedTuple):
    """A write's order keys, by their digests."""

    chosen: Mapping[str, str] = {}  # By its caller or by a rule.
    by_path: Mapping[str, str] = {}


def checked(key: str) -> str:
    if not (isinstance(key, str) and 0 < len(key.strip()) <= MAX_KEY_LENGTH and key.isprintable()):
        raise BadOrderKey(f"An order key is text of 1 to {MAX_KEY_LENGTH} printable characters.")
    return key.strip()


def keys_of(route: Route, write: Write, caller_id: object, *, is_delayed: bool) -> Keys:
    """A key that comes with a write is its caller's. A rule's, or one without a caller, is shared."""

    def digested(*keys: tuple[object, str]) -> dict[str, str]:
        texts = {json.dumps([route.name, owner, key], default=str): key for owner, key in keys}
        return {hashlib.sha256(text.encode()).hexdigest(): key for text, key in texts.items()}

    chosen = [(caller_id, write.order_key)] if write.order_key else []
    for rule, values in route.settings_for(write.target).matches:
        if rule.order_key:
            chosen.append((None, filled(rule.order_key, {name: unquote(it) for name, it in values.items()})))
        if rule.order_key is not None:
            return Keys(digested(*chosen))
    # A delayed write has its place at once in a chosen key's line, but only when it is due in its path's.
    # With both, it could wait in one line for a write that waits for it in the other.
    if headers.meant_method(write.method, write.headers) not in _ORDERED_BY_PATH or (chosen and is_delayed):
        return Keys(digested(*chosen))
    return Keys(digested(*chosen), digested((_PATH, targets.resource(write.target))))


def lock(digests: Collection[str]) -> None:
    """Make other writes with these chosen keys wait for this transaction, so that they follow its commit."""
    if digests and connection.vendor == "postgresql":
        values = ", ".join(["(%s)"] * len(digests))
        sql = f"INSERT INTO {OrderKey._meta.db_table} (digest) VALUES {values}"
        # In sorted order, which prevents deadlocks.
        rows.fetch(f"{sql} ON CONFLICT (digest) DO UPDATE SET digest = excluded.digest", sorted(digests))


def forget_locks() -> None:
    """An `OrderKey` row means nothing once its transaction has ended."""
    unlocked = OrderKey.objects.select_for_update(skip_locked=True)
    OrderKey.objects.filter(digest__in=unlocked.values("digest")).delete()


def enqueue(stored: Iterable[tuple[Delivery, Keys]]) -> None:
    """Put deliveries in line, in the transaction that has inserted them."""
    turns = [
        Turn(
            delivery_id=delivery.id,
            digest=digest,
            key=one_line(key)[:MAX_KEY_LENGTH],
            state=TurnState.WAITING,
            place=delivery.due_at
            if digest in keys.by_path and delivery.due_at > delivery.created_at
            else _NOW,
        )
        for delivery, keys in stored
        for digest, key in (*keys.chosen.items(), *keys.by_path.items())
    ]
    if turns:
        batches.insert(turns)


# What senders do. The caller must have locked the limiters of the deliveries' upstreams.


def park_blocked(ids: Collection[UUID]) -> set[UUID]:
    """Park those of these pending deliveries whose turn has not come, and return them."""
    if not ids:
        return set()
    blocked = f"""
        SELECT turn.delivery_id FROM {_TURNS} AS turn
        WHERE turn.delivery_id IN ({rows.marks(ids)}) AND turn.delivery_id <> ({_HEAD})
    """
    if found := {rows.as_uuid(id) for (id,) in rows.fetch(blocked, [*ids])}:
        rows.fetch(f"UPDATE {_DELIVERIES} SET run_at = NULL WHERE id IN ({rows.marks(found)})", [*found])
    return found


def hold(ids: Collection[UUID]) -> None:
    """Give their keys to deliveries that are about to be sent."""
    if ids:
        sql = f"UPDATE {_TURNS} SET state = 'holding' WHERE delivery_id IN ({rows.marks(ids)})"
        rows.fetch(f"{sql} AND state <> 'holding'", [*ids])


def ended_with_keys() -> list[tuple[UUID, str]]:
    """The ids and upstreams of some deliveries that have ended but have not yet released their order keys."""
    found = rows.fetch(f"""
        SELECT id, upstream FROM {_DELIVERIES}
        WHERE finished_at IS NOT NULL AND in_line AND NOT (state = 'unknown')
        ORDER BY finished_at LIMIT {BATCH}
    """)
    return [(rows.as_uuid(id), upstream) for id, upstream in found]


def release_keys(ids: Collection[UUID]) -> list[tuple[str, str]]:
    """`pass_on` the keys of those that are still ended, since one may have been replayed."""
    if not ids:
        return []
    ended = Delivery.objects.filter(id__in=ids).select_for_update(no_key=True).values_list("id", "state")
    ids = [id for id, state in ended if state in CLOSED]
    Delivery.objects.filter(id__in=ids).update(in_line=False)
    return pass_on(ids)


def pass_on(ids: Collection[UUID]) -> list[tuple[str, str]]:
    """End the turns of these deliveries. Return the upstream and queue of each that may go now."""
    if ids:
        rows.fetch(f"UPDATE {_TURNS} SET state = 'done' WHERE delivery_id IN ({rows.marks(ids)})", [*ids])
    return _unpark_heads(ids)


def _unpark_heads(ids: Collection[UUID]) -> list[tuple[str, str]]:
    """Let the next delivery go in each line that these are in. One that waits in another is parked again."""
    select = f"SELECT ({_HEAD}) FROM {_TURNS} AS turn WHERE turn.delivery_id IN ({rows.marks(ids)})"
    if not (ids and (heads := [id for (id,) in rows.fetch(select, [*ids]) if id])):
        return []
    now = clock.sql()
    # No index fits this test for a parked row. With one that did, PostgreSQL might read the whole backlog.
    sql = f"""
        UPDATE {_DELIVERIES} SET run_at = CASE WHEN due_at > {now} THEN due_at ELSE {now} END
        WHERE id IN ({rows.marks(heads)}) AND COALESCE(run_at, finished_at, lease_until) IS NULL
        RETURNING upstream, queue
    """
    return rows.fetch(sql, heads)


# What operators do and see.


def lock_for_requeue(delivery: Delivery) -> None:
    """Take the lock that `requeue` needs. Call this before locking the delivery itself."""
    if delivery.turns.exists():
        Limiter.objects.select_for_update().get_or_create(upstream=delivery.upstream)


def requeue(delivery: Delivery) -> None:
    """Give a replayed delivery its former place, ahead of the later ones that are still pending."""
    if not delivery.turns.update(state=TurnState.WAITING, place=Least("place", Now())):
        return
    Delivery.objects.filter(id=delivery.id).update(in_line=True)
    holding = Turn.objects.filter(_BEHIND, digest=OuterRef("digest"), state=TurnState.HOLDING)
    holding = holding.filter(delivery__state=State.PENDING)
    found = delivery.turns.annotate(holder=holding.values("delivery")[:1]).exclude(holder=None)
    demoted = list(found.values_list("holder", flat=True))
    Turn.objects.filter(delivery__in=demoted).update(state=TurnState.WAITING)
    _unpark_heads([delivery.id, *demoted])


def overtaken(deliveries: Iterable[UUID]) -> set[UUID]:
    """Return the deliveries that, if sent now, would arrive after a later write with the same key."""
    later = Turn.objects.filter(_MAY_BE_PROCESSED, _BEHIND, digest=OuterRef("digest"))
    sent = [Exists(later.filter(state=state)) for state in (TurnState.HOLDING, TurnState.DONE)]
    turns = Turn.objects.filter(Q(overtaken=True) | sent[0] | sent[1], delivery__in=list(deliveries))
    return set(turns.values_list("delivery", flat=True))


def remember_overtaking(pruned: Collection[UUID]) -> None:
    """Flag the turns that these deliveries overtook. Call this before deleting them loses the evidence."""
    theirs = Turn.objects.filter(_MAY_BE_PROCESSED, delivery__in=pruned)
    earlier = Turn.objects.filter(digest__in=theirs.values("digest"), state=TurnState.DONE, overtaken=False)
    earlier = earlier.filter(Exists(theirs.filter(_BEHIND, digest=OuterRef("digest"))))
    earlier.exclude(delivery__state=State.DELIVERED).update(overtaken=True)


def holders(delivery: Delivery) -> list[Turn]:
    """The turns of other deliveries that go next with the keys which this one waits for."""
    heads = [_line(turn).first() for turn in delivery.turns.filter(state=TurnState.WAITING)]
    return [head for head in heads if head and head.delivery_id != delivery.id]


def successors(delivery: Delivery) -> list[Turn]:
    """For each key with which this delivery goes next, the first turn that waits for it."""
    lines = [list(_line(turn)[:2]) for turn in delivery.turns.exclude(state=TurnState.DONE)]
    return [line[1] for line in lines if len(line) == 2 and line[0].delivery_id == delivery.id]


def _line(turn: Turn) -> QuerySet[Turn]:
    line = Turn.objects.filter(digest=turn.digest, state__gt=TurnState.DONE).order_by("state", "place", "id")
    return line.select_related("delivery").defer(*(f"delivery__{name}" for name in Delivery.BULKY))
