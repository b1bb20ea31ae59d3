from collections.abc import Iterable

from jobs import overview
from jobs.definition.registry import registry
from jobs.models import State
from jobs.operating.selection import PRIORITIES
from seawall.interfaces.admin import listing


class StateFilter(listing.Offer):
    title = parameter_name = "state"

    def words(self) -> Iterable[str]:
        return State.values


class NameFilter(listing.Offer):
    title = parameter_name = "name"

    def words(self) -> Iterable[str]:
        return sorted(registry)


class QueueFilter(listing.Offer):
    title = parameter_name = "queue"

    def words(self) -> Iterable[str]:
        return sorted(overview.declared_queues())


class PriorityFilter(listing.Offer):
    title = parameter_name = "priority"

    def words(self) -> Iterable[str]:
        return reversed(PRIORITIES)


class SinceFilter(listing.SinceFilter):
    title = "time enqueued"


FILTERS = (StateFilter, NameFilter, QueueFilter, SinceFilter, PriorityFilter)
