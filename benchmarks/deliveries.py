"""Holds the deliveries that were accepted against what an upstream received."""

from collections import Counter

from benchmarks.measuring import Target, figure
from relay.config.schema import DeliveryConfig

STATES = "SELECT id::text, state FROM seawall_relay_delivery"


def ids_sent_to(upstream, path):
    """The delivery's id for each call, in the order of arrival."""
    return [call.headers["Idempotency-Key"] for call in upstream.calls(path)]


def out_of_order(accepted, arrived):
    """How many arrived after a later one with their key. `accepted` maps ids to order keys, oldest first."""
    places, latest, late = {id: place for place, id in enumerate(accepted)}, {}, 0
    for id in arrived:
        if key := accepted.get(id):
            latest[key] = max(latest.get(key, 0), places[id])
            late += places[id] < latest[key]
    return late


def at_most_once(accepted, processed, states, interruptions):
    """For an upstream that takes no repeats. An interruption may leave only the calls in flight unknown."""
    times = Counter(processed)
    unknown = {id for id in accepted if states.get(id) == "unknown"}
    known = set(accepted) - unknown
    yield Target("deliveries accepted that may not be repeated", len(accepted), at_least=1)
    yield Target("of those, processed twice", sum(count > 1 for count in times.values()), at_most=0)
    lost = sum(not times[id] or states.get(id) != "delivered" for id in known)
    yield Target("neither delivered nor marked as unknown", lost, at_most=0)
    yield Target("unknown", len(unknown), at_most=interruptions * DeliveryConfig().concurrency)
    yield figure("unknown and never processed", sum(not times[id] for id in unknown))
