import time
from logging import DEBUG

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seawall.redis import RedisDown, redis_client
from seawall.telemetry import counter_store, series
from seawall.telemetry import counters as counting
from seawall.telemetry.counter_store import HOUR, SPANS, Store
from seawall.telemetry.counters import counters
from seawall.telemetry.events import Event
from seawall.telemetry.series import Counts
from tests.support.waiting import eventually

sold = Event("test.sold", "{item}", DEBUG, ("item",))
ran = Event("test.ran", "{job}", DEBUG, ("job",), timed_by=("job",))


@given(st.text(), st.text())
def test_no_value_spills_into_another_label(first, second):
    event, labels = series.parts_of(series.name_of("test.sold", [("a", first), ("b", second)]))
    assert (event, list(labels)) == ("test.sold", ["a", "b"])
    if first.isprintable() and "|" not in first:
        assert labels["a"] == first[: series.MAX_VALUE_LENGTH]


def test_each_span_has_the_counts_without_the_names_of_jobs(redis):
    for seconds in (0.2, 0.2, 0.2, 4):
        ran(job="a" if seconds < 1 else "b", seconds=seconds)
    assert Counts(counters().totals()).by("test.ran", "job") == {"a": 3, "b": 1}
    for span in SPANS:
        history = counters().history(span)
        counts = Counts.together(history.values())
        assert (len(history), counts.by("test.ran", "job")) == (span.steps, {"": 4})
        assert 0.1 < counts.quantile("test.ran", 0.5) <= 0.25
        assert 2.5 < counts.quantile("test.ran", 0.95) <= 5
    assert [key for key in redis.scan_iter("*counters*") if redis.ttl(key) < 0] == [b"seawall:counters:2"]


def test_counts_that_met_a_frozen_redis_are_added_once(own_redis):
    sold(item="a")
    counters().send()
    own_redis.freeze()
    sold(item="a")
    with pytest.raises(RedisDown):
        counters().send()  # The command waits in the socket, and runs when Redis thaws.
    for _ in range(3):
        sold(item="a")
        with pytest.raises(RedisDown):
            counters().send()
    own_redis.thaw()
    eventually(lambda: redis_client().up)
    assert counters().totals()["test.sold|item=a"] == 5


def test_counts_that_waited_for_redis_keep_their_time(redis):
    now = time.time()
    Store(redis_client()).add("sender", 1, now - 600, {"test.sold": 2})
    history = Store(redis_client()).history(HOUR, now)
    assert [counts.total("test.sold") for counts in history.values()][-11:] == [2] + [0] * 10


def test_labels_are_bounded_in_a_process_and_in_redis(redis, monkeypatch):
    monkeypatch.setattr(counting, "MAX_LABEL_SETS", 2)
    for name in "abcda":
        ran(job=name, seconds=0.1)
    totals = counters().totals()
    for event in ("test.ran", "test.ran" + series.BUCKET):
        assert Counts(totals).by(event, "job") == {"a": 2, "b": 1, "other": 2}

    monkeypatch.setattr(counter_store, "MAX_SERIES", len(totals))
    sold(item="new")
    ran(job="a", seconds=0.1)
    after = Counts(counters().totals())
    assert (after.total("test.sold"), after.total("counters.dropped"), after.total("test.ran")) == (0, 1, 6)
