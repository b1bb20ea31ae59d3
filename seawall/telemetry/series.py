"""The names of counts, such as `outbound.attempted|upstream=weather|outcome=200`, and sums over them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Self

# A histogram is one count for each of these upper bounds, in seconds, and the sum of its microseconds.
BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, math.inf)
BUCKET, SUM, BOUND = ":bucket", ":microseconds", "le"

MAX_VALUE_LENGTH = 200

Labels = Mapping[str, str]


def name_of(event: str, labels: Iterable[tuple[str, object]]) -> str:
    return "|".join([event, *(f"{label}={_value(value)}" for label, value in labels)])


@lru_cache(maxsize=4096)
def parts_of(name: str) -> tuple[str, Labels]:
    event, *pairs = name.split("|")
    return event, {label: value for label, _, value in (pair.partition("=") for pair in pairs)}


def without(name: str, unwanted: str) -> str:
    return "|".join(part for part in name.split("|") if not part.startswith(f"{unwanted}="))


def _value(value: object) -> str:
    return "".join(c if c.isprintable() and c != "|" else "_" for c in str(value)[:MAX_VALUE_LENGTH])


class Counts:
    """Counts to be added up by event and label."""

    def __init__(self, by_name: Mapping[str, int]) -> None:
        self._by_name = by_name
        self.by_event: dict[str, list[tuple[Labels, int]]] = defaultdict(list)
        for name, count in by_name.items():
            event, labels = parts_of(name)
            self.by_event[event].append((labels, count))

    @classmethod
    def together(cls, parts: Iterable["Counts"]) -> Self:
        total: Counter[str] = Counter()
        for part in parts:
            total.update(part._by_name)
        return cls(total)

    def total(self, *events: str, **labels: str) -> int:
        return sum(count for event in events for _, count in self._matching(event, labels))

    def by(self, event: str, label: str, **labels: str) -> Counter[str]:
        found: Counter[str] = Counter()
        for own, count in self._matching(event, labels):
            found[own.get(label, "")] += count
        return found

    def quantile(self, event: str, share: float, **labels: str) -> float | None:
        """Estimated as Prometheus does, by a straight line through the bucket that it falls in."""
        buckets = {float(bound): count for bound, count in self.by(event + BUCKET, BOUND, **labels).items()}
        rank, lower = share * sum(buckets.values()), 0.0
        for bound in BOUNDS:
            count = buckets.get(bound, 0)
            if count and rank <= count:
                return lower if bound == math.inf else lower + (bound - lower) * rank / count
            rank, lower = rank - count, bound
        return None

    def _matching(self, event: str, wanted: Labels) -> Iterator[tuple[Labels, int]]:
        return (each for each in self.by_event.get(event, ()) if wanted.items() <= each[0].items())
