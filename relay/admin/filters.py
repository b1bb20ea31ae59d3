from collections.abc import Iterable

from relay.deliveries.states import State
from relay.routes import route_names
from seawall.interfaces.admin import listing


class StateFilter(listing.Offer):
    title = parameter_name = "state"

    def words(self) -> Iterable[str]:
        return State.values


class UpstreamFilter(listing.Offer):
    title = parameter_name = "upstream"

    def words(self) -> Iterable[str]:
        return route_names()


class SinceFilter(listing.SinceFilter):
    title = "time stored"


FILTERS = (StateFilter, UpstreamFilter, SinceFilter)
