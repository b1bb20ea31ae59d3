from datetime import timedelta
from functools import partial

import pytest
from django.utils import timezone

from relay.deliveries import overview, retention
from relay.deliveries.panel import panel
from relay.models import Delivery, Pause
from seawall.panels import Level
from seawall.telemetry.series import Counts

pytestmark = pytest.mark.slow


def store(upstream, state, count=1, **fields):
    Delivery.objects.bulk_create(
        Delivery(upstream=upstream, state=state, method="POST", **fields) for _ in range(count)
    )


def test_the_overview_counts_what_waits_for_each_upstream_up_to_a_limit(db, settings):
    url = "http://127.0.0.1:9"
    settings.SEAWALL = {"upstreams": {"idle": {"url": url, "relay": {}}, "python": {"url": url}}}
    store("gone", "pending", 4, due_at=timezone.now() - timedelta(hours=1))
    store("gone", "failed", 3)
    store("gone", "delivered", 2)
    store("later", "pending", due_at=timezone.now() + timedelta(hours=1))
    store("later", "unknown")
    Pause.objects.create(upstream="later")

    gone, idle, later = overview.backlogs(limit=3)

    assert (gone.pending, gone.failed, gone.unknown, gone.capped) == (3, 3, 0, ["pending"])
    assert gone.oldest_pending_age == pytest.approx(3600, abs=60)
    assert (idle.upstream, idle.pending, idle.paused) == ("idle", 0, False)
    assert (later.pending, later.unknown, later.oldest_pending_age, later.paused) == (1, 1, None, True)


@pytest.mark.parametrize(
    ("pending", "refused", "levels"), [(3, 0, []), (3, 2, [Level.WARNING]), (4, 0, [Level.CRITICAL])]
)
@pytest.mark.parametrize("most_counted", [2, 10])
def test_a_backlog_that_refuses_writes_is_trouble(
    db, configure, monkeypatch, most_counted, pending, refused, levels
):
    configure(delivery={"max_backlog": 4})
    monkeypatch.setattr(overview, "backlogs", partial(overview.backlogs, most_counted))
    store("shop", "pending", pending)

    found = panel(Counts({"relay.refused|upstream=shop|why=backlog_full": refused}))

    assert [trouble.level for trouble in found.troubles] == levels
    assert {each.name: each.value for each in found.gauges}["deliveries_backlog_full"] == (pending == 4)


def test_each_of_300_upstreams_is_counted_and_pruned(db):
    names, old = [f"partner-{number:03}" for number in range(300)], timezone.now() - timedelta(days=8)
    Pause.objects.bulk_create(Pause(upstream=name) for name in names)
    for name in names:
        store(name, "pending")
        store(name, "delivered", finished_at=old)

    assert [(it.upstream, it.pending, it.paused) for it in overview.backlogs()] == [
        (it, 1, True) for it in names
    ]
    assert retention.prune(timezone.now()) == 300
