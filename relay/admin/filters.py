from collections.abc import Iterable

from relay.admin.selections import ENDPOINT_STATES
from relay.config import config
from relay.deliveries.states import State
from relay.routes import route_names
from relay.webhooks.listing import HANDLING_STATES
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


class SourceFilter(listing.Offer):
    title = parameter_name = "source"

    def words(self) -> Iterable[str]:
        return sorted(config().webhooks.sources)


class WebhookStateFilter(StateFilter):
    def words(self) -> Iterable[str]:
        return HANDLING_STATES


class EndpointStateFilter(StateFilter):
    def words(self) -> Iterable[str]:
        return ENDPOINT_STATES
