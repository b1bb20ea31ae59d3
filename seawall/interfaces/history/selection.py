"""The rows that an operator has selected, in the admin, the REST API or a command."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import merge
from operator import attrgetter
from typing import Any, ClassVar, Generic, Self, TypeVar
from uuid import UUID

from django.db.models import Model, QuerySet
from django_filters import FilterSet

from seawall.errors import SeawallError

Row = TypeVar("Row", bound=Model)

_BATCH = 200


class BadFilter(SeawallError):
    """The message names the filter, and says what it takes."""


@dataclass(frozen=True)
class Selection(Generic[Row]):
    """Rows chosen one by one, or by filters. Neither counts nor sorts the table."""

    model: ClassVar[Any]
    filter_set: ClassVar[type[FilterSet]]
    bulky: ClassVar[Sequence[str]]  # Columns that neither a list nor an action reads.
    attempt_field: ClassVar[str]  # The column with the number of a row's latest attempt.

    rows: QuerySet[Row]
    ids: Sequence[UUID] = ()
    filters: Mapping[str, str] = field(default_factory=dict)
    # The `stamp` that each row had on the operator's page. A row whose stamp has changed since is skipped.
    shown: Mapping[UUID, str] = field(default_factory=dict)

    @classmethod
    def selectable(cls) -> QuerySet[Row]:
        rows: QuerySet[Row] = cls.model.objects.all()
        return rows

    @classmethod
    def of(cls, ids: Collection[UUID]) -> Self:
        return cls(cls.selectable().filter(id__in=ids), ids=sorted(set(ids)))

    @classmethod
    def matching(cls, filters: Mapping[str, str]) -> Self:
        for name, value in filters.items():
            if not value.strip():  # An unset shell variable must not widen what gets cancelled.
                raise BadFilter(f"The filter `{name}` is empty. Give it a value, or leave it out.")
        chosen = cls.filter_set(dict(filters), cls.selectable())
        if not chosen.is_valid():
            raise BadFilter(" ".join(f"`{name}`: {why[0]}" for name, why in chosen.errors.items()))
        return cls(chosen.qs, filters=filters)

    @classmethod
    def stamp(cls, row: Any) -> str:
        """Text that changes when the row has another attempt, ends, or is started again."""
        ended = f"{row.finished_at.timestamp():.6f}" if row.finished_at else ""
        return f"{getattr(row, cls.attempt_field)}/{ended}"

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.filters.items()) or "no filter"

    def newest(self, count: int, before: UUID | None = None) -> list[Row]:
        rows = self.rows.filter(id__lt=before) if before else self.rows
        return list(rows.defer(*self.bulky).order_by("-id")[:count])

    def oldest_first(self, states: Collection[str], after: UUID | None = None) -> Iterator[Row]:
        """Those in `states`, read in batches. Each state has its own index, and so its own query."""
        rows = self.rows.defer(*self.bulky).order_by("id")
        return merge(*(_batches(rows.filter(state=state), after) for state in states), key=attrgetter("pk"))


def _batches(rows: QuerySet[Row], after: UUID | None) -> Iterator[Row]:
    while True:
        batch = list((rows.filter(id__gt=after) if after else rows)[:_BATCH])
        yield from batch
        if len(batch) < _BATCH:
            return
        after = batch[-1].pk
