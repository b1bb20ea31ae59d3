"""Order keys: deliveries with the same key go one at a time, in the order in which they were accepted.

A delivery has a turn for each of its keys, and one turn of a key holds it. The delivery gets a `run_at`,
and so enters the queue, once it holds all its keys. Until then no claim reads it.

Two locks keep this exact. A key's row is locked by whoever adds a turn, until the commit, so the turns' ids
follow the order of commits. The upstream's limiter is locked by whoever passes a key on. A sender never
waits for the first of these, because a caller's own transaction may hold it for long.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from urllib.parse import unquote
from uuid import UUID

from django.db import connection
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.functions import Concat, Greatest, Now

from relay.access import Route
from relay.errors import BadOrderKey
from relay.models import RELEASE_ORDER, RELEASING_KEYS, Delivery, Limiter, OrderKey, Turn
from relay.states import State, TurnState
from seawall.config import config
from seawall.config.path_patterns import filled, pattern, segments
from seawall.interfaces.formatting import one_line
from seawall.sql import batches, clock

MAX_KEY_LENGTH = 255
BATCH = 500

_TAKE = (
    f"INSERT INTO {OrderKey._meta.db_table} (digest, shared) VALUES (%s, FALSE) "
    "ON CONFLICT (digest) DO UPDATE SET shared = TRUE RETURNING shared"
)
_MAY_BE_PROCESSED = Q(delivery__in_doubt=True) | Q(delivery__state__in=[State.RUNNING, State.DELIVERED])


def checked(key: str) -> str:
    if not (isinstance(key, str) and 0 < len(key.strip()) <= MAX_KEY_LENGTH and key.isprintable()):
        raise BadOrderKey(f"An order key is text of 1 to {MAX_KEY_LENGTH} printable characters.")
    return key.strip()


def keys_of(route: Route, target: str, given: str, caller_id: object) -> dict[str, str]:
    """A write's keys by their digests: the one that it came with, and that of the first rule with one.

    A rule's key is shared by all callers, and so is one that is given without a caller.
    """
    scoped = [(caller_id, given)] if given else []
    for text, rule in route.relay.paths.items():
        if rule.order_key and (values := pattern(text).match(segments(target.partition("?")[0]))) is not None:
            scoped.append((None, filled(rule.order_key, {name: unquote(it) for name, it in values.items()})))
            break
    return {
        hashlib.sha256(json.dumps([route.name, owner, key], default=str).encode()).hexdigest(): key
        for owner, key in scoped
    }


def join(delivery: Delivery, keys: Mapping[str, str]) -> list[Turn]:
    """Put a delivery at the end of its keys' lines. Store the turns after it, in the same transaction."""
    is_free = _lock_keys(keys)
    delivery.in_line = True
    if not all(is_free.values()):
        delivery.run_at = None
    return [
        Turn(
            delivery=delivery,
            digest=digest,
            key=one_line(key)[:MAX_KEY_LENGTH],
            state=TurnState.HOLDING if is_free[digest] else TurnState.WAITING,
        )
        for digest, key in keys.items()
    ]


def ended_in_line() -> QuerySet[Delivery]:
    """The deliveries that have ended, and whose keys have yet to be passed on."""
    is_due = Q(lease_until__isnull=True) | Q(lease_until__lte=Now())
    return Delivery.objects.filter(RELEASING_KEYS, is_due).order_by(RELEASE_ORDER)


def pass_on(upstreams: Collection[str]) -> None:
    """Give the keys of ended deliveries to the next in line. Hold the upstreams' limiters."""
    # Given the bare column, PostgreSQL may choose an index that has all of that upstream's deliveries.
    ours = ended_in_line().alias(name=Concat("upstream", Value(""))).filter(name__in=upstreams)
    if not (ended := {delivery.id: delivery for delivery in ours.only("finished_at")[:BATCH]}):
        return
    turns = Turn.objects.filter(delivery__in=ended)
    owners = list(turns.values_list("digest", "delivery"))
    turns.exclude(state=TurnState.DONE).update(state=TurnState.DONE)
    unheld = _grant({digest for digest, _ in owners})
    # Nobody is seen to wait for these, but a turn that is not yet committed would not be seen.
    locked = OrderKey.objects.filter(digest__in=unheld).select_for_update(skip_locked=True)
    if idle := set(locked.values_list("digest", flat=True)):
        OrderKey.objects.filter(digest__in=_grant(idle)).delete()
    again = {delivery for digest, delivery in owners if digest in unheld - idle}
    Delivery.objects.filter(id__in=set(ended) - again).update(in_line=False)
    _look_again_later([ended[id] for id in again])


def _look_again_later(ended: Sequence[Delivery]) -> None:
    """Less and less often, or a long transaction with many keys would slow or stall all other keys."""
    if not ended:
        return
    now, longest = clock.now(), timedelta(seconds=config().jobs.sweep_every)
    for delivery in ended:
        delivery.lease_until = now + min((now - (delivery.finished_at or now)) / 2, longest)
    batches.update(ended, ["lease_until"])


def lock_line(delivery: Delivery) -> None:
    """Take the locks that `rejoin` needs. Call it before locking the delivery itself."""
    if digests := list(delivery.turns.values_list("digest", flat=True)):
        _lock_keys(digests)
        Limiter.objects.select_for_update().get_or_create(upstream=delivery.upstream)
        # So that the keys' rows are looked at again, and deleted, if the delivery does not rejoin.
        Delivery.objects.filter(id=delivery.id).update(in_line=True)


def rejoin(delivery: Delivery) -> None:
    """Give a replayed delivery its former place, ahead of the later ones that are still pending."""
    if not (turns := list(delivery.turns.all())):
        return
    for turn in turns:
        later = Turn.objects.filter(digest=turn.digest, state=TurnState.HOLDING, id__gt=turn.id)
        if Delivery.objects.filter(id__in=later.values("delivery"), state=State.PENDING).update(run_at=None):
            later.update(state=TurnState.WAITING)
    delivery.turns.update(state=TurnState.WAITING)
    Delivery.objects.filter(id=delivery.id).update(run_at=None)
    _grant({turn.digest for turn in turns})


def overtaken(deliveries: Iterable[UUID]) -> set[UUID]:
    """Those that would arrive after a later write with the same key, if they were sent now."""
    later = Turn.objects.filter(_MAY_BE_PROCESSED, digest=OuterRef("digest"), id__gt=OuterRef("id"))
    sent = [Exists(later.filter(state=state)) for state in (TurnState.HOLDING, TurnState.DONE)]
    turns = Turn.objects.filter(Q(overtaken=True) | sent[0] | sent[1], delivery__in=list(deliveries))
    return set(turns.values_list("delivery", flat=True))


def remember_overtaking(pruned: Collection[UUID]) -> None:
    """Call it before deleting deliveries, which are the evidence that earlier ones were overtaken."""
    latest = dict(
        Turn.objects.filter(_MAY_BE_PROCESSED, delivery__in=pruned).order_by("id").values_list("digest", "id")
    )
    for digest, turn in latest.items():
        earlier = Turn.objects.filter(digest=digest, state=TurnState.DONE, id__lt=turn, overtaken=False)
        earlier.exclude(delivery__state=State.DELIVERED).update(overtaken=True)


def holders(delivery: Delivery) -> list[Turn]:
    """The turns of other deliveries that hold the keys which this one waits for."""
    wanted = delivery.turns.filter(state=TurnState.WAITING).values("digest")
    held = Turn.objects.filter(digest__in=wanted, state=TurnState.HOLDING).select_related("delivery")
    return list(held.defer(*(f"delivery__{name}" for name in Delivery.BULKY)))


def next_in_line(delivery: Delivery) -> list[Turn]:
    """For each key that this delivery holds, the first turn that waits for it."""
    waiting = Turn.objects.filter(state=TurnState.WAITING).select_related("delivery").order_by("id")
    waiting = waiting.defer(*(f"delivery__{name}" for name in Delivery.BULKY))
    held = delivery.turns.filter(state=TurnState.HOLDING)
    return [follower for turn in held for follower in waiting.filter(digest=turn.digest)[:1]]


def _lock_keys(digests: Iterable[str]) -> dict[str, bool]:
    """Returns whether each was free. They are locked in one order, or two writes could deadlock."""
    with connection.cursor() as cursor:
        return {digest: not cursor.execute(_TAKE, [digest]).fetchall()[0][0] for digest in sorted(digests)}


def _grant(digests: Collection[str]) -> set[str]:
    """Give each key that nobody holds to its first waiting turn. Returns those that nobody waits for."""

    def first(state: TurnState) -> Subquery:
        # With `state=state` the order would be by id alone, and PostgreSQL may walk the primary key for it.
        turns = Turn.objects.filter(digest=OuterRef("digest"), state__range=(state, state))
        return Subquery(turns.order_by("state", "id").values("id")[:1])

    keys = OrderKey.objects.filter(digest__in=digests).annotate(
        holder=first(TurnState.HOLDING), following=first(TurnState.WAITING)
    )
    unheld = {
        digest: turn
        for digest, holder, turn in keys.values_list("digest", "holder", "following")
        if not holder
    }
    if granted := [turn for turn in unheld.values() if turn]:
        turns = Turn.objects.filter(id__in=granted)
        turns.update(state=TurnState.HOLDING)
        waits = Exists(Turn.objects.filter(delivery=OuterRef("id"), state=TurnState.WAITING))
        ready = Delivery.objects.filter(~waits, id__in=list(turns.values_list("delivery", flat=True)))
        ready.filter(state=State.PENDING).update(run_at=Greatest("due_at", Now()))
    return {digest for digest, turn in unheld.items() if not turn}
