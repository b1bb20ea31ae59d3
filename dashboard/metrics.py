"""Prometheus metrics for the whole site. Every process reports the same values."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.utils import floatToGoString

from dashboard import overview
from seawall.panels import Gauge
from seawall.redis import RedisDown
from seawall.telemetry.counters import counters
from seawall.telemetry.series import BOUND, BOUNDS, BUCKET, SUM, Counts, Labels

Samples = Sequence[tuple[Labels, int]]


class SiteCollector:
    """Omits the counters while Redis is down, because one process's share would look like a reset."""

    def collect(self) -> Iterator[Metric]:
        try:
            counts: Counts | None = Counts(counters().totals())
        except RedisDown:
            counts = None
        gauges = [
            Gauge("redis_up", "1 if Redis answered, so that counters are included.", counts is not None)
        ]
        for name, panel in overview.read_panels(None).items():
            failed = any(trouble.key == overview.UNREADABLE for trouble in panel.troubles)
            meaning = "1 if this part's gauges could be read."
            gauges += [Gauge("panel_up", meaning, not failed, {"panel": name}), *panel.gauges]
        yield from _gauges(gauges)
        for event, samples in sorted(counts.by_event.items()) if counts else ():
            if counts and event.endswith(SUM):
                timed = event.removesuffix(SUM)
                yield _histogram(timed, samples, counts.by_event.get(timed + BUCKET, []))
            elif not event.endswith(BUCKET):
                yield _counter(event, samples)


def _gauges(gauges: Sequence[Gauge]) -> Iterator[Metric]:
    metrics: dict[str, Metric] = {}
    for gauge in gauges:
        name = _name(gauge.name)
        metric = metrics.setdefault(name, Metric(name, gauge.help, "gauge"))
        labels = {label: str(value) for label, value in gauge.labels.items()}
        metric.add_sample(name, labels, float(gauge.value))
    return iter(metrics.values())


def _counter(event: str, samples: Samples) -> Metric:
    metric = Metric(_name(event), f"How often {event} has happened, in all processes.", "counter")
    for labels, count in samples:
        metric.add_sample(f"{metric.name}_total", _labels(labels), count)
    return metric


def _histogram(event: str, sums: Samples, buckets: Samples) -> Metric:
    metric = Metric(f"{_name(event)}_seconds", f"The durations of {event}, in all processes.", "histogram")
    tallies: dict[frozenset[tuple[str, str]], Counter[float]] = defaultdict(Counter)
    for labels, count in buckets:
        tallies[frozenset(pair for pair in labels.items() if pair[0] != BOUND)][float(labels[BOUND])] += count
    for labels, microseconds in sums:
        tally, own = tallies[frozenset(labels.items())], _labels(labels)
        for bound, count in zip(BOUNDS, accumulate(tally[bound] for bound in BOUNDS), strict=True):
            upper = floatToGoString(bound)  # type: ignore[no-untyped-call]
            metric.add_sample(f"{metric.name}_bucket", own | {BOUND: upper}, count)
            if bound == math.inf:
                metric.add_sample(f"{metric.name}_count", own, count)
        metric.add_sample(f"{metric.name}_sum", own, microseconds / 1_000_000)
    return metric


def _labels(labels: Labels) -> dict[str, str]:
    # Prometheus gives every sample a `job` of its own, and would rename ours to `exported_job`.
    return {"name" if label == "job" else label: value for label, value in labels.items()}


def _name(text: str) -> str:
    return "seawall_" + re.sub(r"[^A-Za-z0-9]", "_", text)
