"""Order keys: deliveries with the same key go one at a time, in the order in which they were accepted.

Each key has a queue of `Turn` rows, one for each delivery, and one of them holds the key. A delivery gets a
`run_at` once it holds all its keys. Until then no sender can claim it.

Two row locks keep the order exact. Adding a turn locks the `OrderKey` until the commit, so turn ids follow
the order of commits. Releasing a key locks the upstream's `Limiter`. A sender never waits for an `OrderKey`
lock, because a caller's own transaction may hold it for a long time.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from urllib.parse import unquote
from uuid import UUID

from django.db import connection
from django.db.models import Case, Exists, OuterRef, Q, QuerySet, Subquery, When
from django.db.models.functions import Greatest, Now

from relay.deliveries.states import State, TurnState
from relay.errors import BadOrderKey
from relay.models import RELEASE_ORDER, RELEASING_KEYS, Delivery, Limiter, OrderKey, Turn
from relay.routes import Route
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
    """Map digests to a write's order keys: the one given with it, and that of the first matching rule.

    A given key is scoped to its caller. A rule's key, or one given without a caller, is shared by all.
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


def enqueue(delivery: Delivery, keys: Mapping[str, str]) -> list[Turn]:
    """Queue a delivery on each key. Save the returned turns after it, in the same transaction."""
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


def ended_with_keys() -> QuerySet[Delivery]:
    """The deliveries that have ended but have not yet released their order keys."""
    is_due = Q(lease_until__isnull=True) | Q(lease_until__lte=Now())
    return Delivery.objects.filter(RELEASING_KEYS, is_due).order_by(RELEASE_ORDER)


def release_keys(upstreams: Collection[str]) -> None:
    """Pass the keys of ended deliveries to their successors. The caller must have locked the limiters."""
    # Written so that PostgreSQL can use no index on `upstream`, and expects most rows to pass. With a plain
    # filter it may scan all the upstream's deliveries.
    is_ours = Case(When(upstream__in=upstreams, then=1), default=0)
    ours = ended_with_keys().alias(is_ours=is_ours).exclude(is_ours=0)
    if not (ended := {delivery.id: delivery for delivery in ours.only("finished_at")[:BATCH]}):
        return
    turns = Turn.objects.filter(delivery__in=ended)
    owners = list(turns.values_list("digest", "delivery"))
    turns.exclude(state=TurnState.DONE).update(state=TurnState.DONE)
    unheld = _grant({digest for digest, _ in owners})
    # These keys seem to have no waiters, but an uncommitted turn is invisible. Locking them rules that out.
    locked = OrderKey.objects.filter(digest__in=unheld).select_for_update(skip_locked=True)
    if idle := set(locked.values_list("digest", flat=True)):
        OrderKey.objects.filter(digest__in=_grant(idle)).delete()
    again = {delivery for digest, delivery in owners if digest in unheld - idle}
    Delivery.objects.filter(id__in=set(ended) - again).update(in_line=False)
    _retry_release_later([ended[id] for id in again])


def _retry_release_later(ended: Sequence[Delivery]) -> None:
    """Retry with backoff, so that a long transaction that locks many keys does not stall all the others."""
    if not ended:
        return
    now, longest = clock.now(), timedelta(seconds=config().jobs.sweep_every)
    for delivery in ended:
        delivery.lease_until = now + min((now - (delivery.finished_at or now)) / 2, longest)
    batches.update(ended, ["lease_until"])


def lock_for_requeue(delivery: Delivery) -> None:
    """Take the locks that `requeue` needs. Call this before locking the delivery itself."""
    if digests := list(delivery.turns.values_list("digest", flat=True)):
        _lock_keys(digests)
        Limiter.objects.select_for_update().get_or_create(upstream=delivery.upstream)
        # This makes a sender revisit the `OrderKey` rows, and delete them if the replay does not happen.
        Delivery.objects.filter(id=delivery.id).update(in_line=True)


def requeue(delivery: Delivery) -> None:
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
    """Return the deliveries that, if sent now, would arrive after a later write with the same key."""
    later = Turn.objects.filter(_MAY_BE_PROCESSED, digest=OuterRef("digest"), id__gt=OuterRef("id"))
    sent = [Exists(later.filter(state=state)) for state in (TurnState.HOLDING, TurnState.DONE)]
    turns = Turn.objects.filter(Q(overtaken=True) | sent[0] | sent[1], delivery__in=list(deliveries))
    return set(turns.values_list("delivery", flat=True))


def remember_overtaking(pruned: Collection[UUID]) -> None:
    """Flag the turns that these deliveries overtook. Call this before deleting them loses the evidence."""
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


def successors(delivery: Delivery) -> list[Turn]:
    """For each key that this delivery holds, the first turn that waits for it."""
    waiting = Turn.objects.filter(state=TurnState.WAITING).select_related("delivery").order_by("id")
    waiting = waiting.defer(*(f"delivery__{name}" for name in Delivery.BULKY))
    held = delivery.turns.filter(state=TurnState.HOLDING)
    return [follower for turn in held for follower in waiting.filter(digest=turn.digest)[:1]]


def _lock_keys(digests: Iterable[str]) -> dict[str, bool]:
    """Lock the keys in sorted order, which prevents deadlocks, and return whether each was free."""
    with connection.cursor() as cursor:
        return {digest: not cursor.execute(_TAKE, [digest]).fetchall()[0][0] for digest in sorted(digests)}


def _grant(digests: Collection[str]) -> set[str]:
    """Give each free key to its first waiting turn. Return the free keys that have no waiter."""

    def first(state: TurnState) -> Subquery:
        # With `state=state` the order would be by id alone, and PostgreSQL may walk the primary key for it.
        turns = Turn.objects.filter(digest=OuterRef("digest"), state__range=(state, state))
        return Subquery(turns.order_by("state", "id").values("id")[:1])

    keys = OrderKey.objects.filter(digest__in=digests).annotate(
        holder=first(TurnState.HOLDING), following=first(TurnState.WAITING)
    )
    rows = keys.values_list("digest", "holder", "following")
    unheld = {digest: turn for digest, holder, turn in rows if not holder}
    if granted := [turn for turn in unheld.values() if turn]:
        turns = Turn.objects.filter(id__in=granted)
        turns.update(state=TurnState.HOLDING)
        waits = Exists(Turn.objects.filter(delivery=OuterRef("id"), state=TurnState.WAITING))
        ready = Delivery.objects.filter(~waits, id__in=list(turns.values_list("delivery", flat=True)))
        ready.filter(state=State.PENDING).update(run_at=Greatest("due_at", Now()))
    return {digest for digest, turn in unheld.items() if not turn}
