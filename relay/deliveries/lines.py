"""Shows operators which delivery holds back which others.

Deliveries that share an order key form a line, and are sent one at a time. A `Turn` is one delivery's place
in a line. The head of a line is the delivery that goes next.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar
from uuid import UUID

from django.db.models import OuterRef, QuerySet, Subquery, UUIDField
from django.db.models.functions import Now

from relay.deliveries.states import CLOSED, REPLAYABLE, State, TurnState
from relay.models import Delivery, Turn
from seawall.formatting import plural

T = TypeVar("T")

MAX_COUNTED = 1000
SAMPLE = 500  # The search for an upstream's longest lines reads this many of its oldest deliveries.
MAX_HOLDS = 3
_KEYS_AT_ONCE = 500


class Hold(NamedTuple):
    """The delivery that goes next with an order key, and how many wait behind it."""

    head: Delivery
    digest: str
    key: str
    held: int  # Counting stops at one more than `MAX_COUNTED`.

    @property
    def how_many(self) -> str:
        return plural(min(self.held, MAX_COUNTED), "delivery", self.held > MAX_COUNTED)


def hold_by(head: Delivery, digest: str, key: str) -> Hold:
    # A delayed write joins the line only when it is due, so it does not count as held back before then.
    waiting = Turn.objects.filter(digest=digest, state=TurnState.WAITING, place__lte=Now())
    first = waiting.exclude(delivery=head.id).order_by("place", "id").values("id")[: MAX_COUNTED + 1]
    return Hold(head, digest, key, first.count())


def holds_of(deliveries: Sequence[Delivery]) -> dict[UUID, list[Hold]]:
    """For each of these deliveries, the lines in which it is held back or holds back others."""
    ids = [each.id for each in deliveries if each.in_line and each.state not in CLOSED]
    turns = _open().filter(delivery__in=ids, place__lte=Now()).annotate(head=_head()).order_by("id")
    found = list(turns.values_list("delivery", "digest", "key", "head"))
    heads = Delivery.objects.defer(*Delivery.BULKY).in_bulk({head for *_, head in found})
    by_digest: dict[str, Hold] = {}
    holds = defaultdict(list)
    for id, digest, key, head in found:
        if head in heads:
            if digest not in by_digest:
                by_digest[digest] = hold_by(heads[head], digest, key)
            if by_digest[digest].held:
                holds[id].append(by_digest[digest])
    return dict(holds)


def longest_holds(upstream: str) -> list[Hold]:
    """A few of an upstream's longest lines. Those behind an unknown delivery come first."""
    deliveries = Delivery.objects.filter(upstream=upstream)
    unknown = deliveries.filter(state=State.UNKNOWN).order_by("finished_at")
    oldest = deliveries.filter(state=State.PENDING).order_by("due_at")
    sample = [
        id
        for rows in (unknown, oldest)
        for id, in_line in rows.values_list("id", "in_line")[:SAMPLE]
        if in_line
    ]
    behind = Turn.objects.filter(digest=OuterRef("digest"), state=TurnState.WAITING, place__lte=Now())
    other = behind.exclude(id=OuterRef("id")).order_by("place", "id").values("id")[:1]
    turns = _open().filter(delivery__in=sample).annotate(other=other, head=_head()).exclude(other=None)
    found = list(turns.order_by("id").values_list("digest", "key", "head", "delivery__state"))
    lengths: Counter[tuple[str, str, UUID]] = Counter()
    for digest, key, head, state in found:
        lengths[digest, key, head] += SAMPLE + 1 if state == State.UNKNOWN else 1
    longest = [line for line, _ in lengths.most_common(2 * MAX_HOLDS)]
    heads = Delivery.objects.defer(*Delivery.BULKY).in_bulk({head for *_, head in longest})
    holds: dict[UUID, Hold] = {}  # A delivery with two keys is named once, for its longer line.
    for digest, key, head in longest:
        if head in heads and head not in holds and (hold := hold_by(heads[head], digest, key)).held:
            holds[head] = hold
    return list(holds.values())[:MAX_HOLDS]


def in_line_with(delivery: Delivery) -> list[UUID]:
    """The deliveries that share a line with this one, directly or through others, in the order they go."""
    if not delivery.in_line:
        return []
    places = _connected(delivery, _open())
    return sorted(places, key=lambda id: places[id])


def replayable_with(delivery: Delivery) -> list[UUID]:
    """Like `in_line_with`, for failed and cancelled deliveries. They are in their original order."""
    places = _connected(delivery, Turn.objects.filter(delivery__state__in=REPLAYABLE))
    return sorted(places, key=lambda id: places[id][1:])


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _connected(delivery: Delivery, turns: QuerySet[Turn]) -> dict[UUID, tuple[str, datetime, int]]:
    """Find the deliveries that share a line with this one, directly or through others, among `turns`.

    Each maps to its turn's state, place and id. By these, a delivery that holds a key sorts first.
    """
    places: dict[UUID, tuple[str, datetime, int]] = {}
    read: set[str] = set()
    reached = [delivery.id]
    while reached:
        digests: set[str] = set()
        for ids in chunks(reached, _KEYS_AT_ONCE):
            digests.update(Turn.objects.filter(delivery__in=ids).values_list("digest", flat=True))
        reached = []
        for some in chunks(list(digests - read), _KEYS_AT_ONCE):
            found = turns.filter(digest__in=some).values_list("delivery", "state", "place", "id")
            for id, state, place, turn in found:
                if id not in places:
                    places[id] = state, place, turn
                    reached += [] if id == delivery.id else [id]
        read |= digests
    return places


def _open() -> QuerySet[Turn]:
    return Turn.objects.filter(state__gt=TurnState.DONE)


def _head() -> Subquery:
    line = _open().filter(digest=OuterRef("digest")).order_by("state", "place", "id")
    return Subquery(line.values("delivery")[:1], output_field=UUIDField())
