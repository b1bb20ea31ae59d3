"""What operators are told about deliveries that are held back, failing or not moving."""

from datetime import timedelta
from unittest import mock

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from health import report
from jobs.testing import drain
from outbound import operations as upstreams
from outbound.testing import Reply
from relay import health_checks as relay_checks
from relay.deliveries import lines, stalls
from relay.deliveries.panel import panel
from relay.deliveries.selection import DeliverySelection
from relay.models import Attempt, Delivery, Limiter, Pause
from seawall import health_checks
from seawall.processes import presence
from tests.relay.conftest import claim_due
from tests.relay.test_admin import PAGE
from tests.relay.test_operating import command
from tests.relay.test_selections import line


def troubles():
    return " ".join(f"{each.text}. {each.advice}" for each in panel(None).troubles)


def ago(seconds):
    return timezone.now() - timedelta(seconds=seconds)


def test_the_list_and_the_overview_say_what_holds_back_how_many(ana, upstream, admin_client, monkeypatch):
    upstream.script("*", Reply(500))
    head, *_ = line(ana, 4, key="acct-7")
    drain()
    ana.send("/relay/shop/free")

    page = admin_client.get(PAGE).text
    assert (page.count(">held<"), page.count(f'Waits behind <a href="{PAGE}{head}/')) == (3, 3)
    assert "Holds back 3 deliveries" in page
    assert "Holds back 3 deliveries" in command("show", head)
    assert "POST /orders holds back 3 deliveries to shop. It is unknown." in troubles()
    found = admin_client.get(PAGE, {"q": "acct-7", "state": "pending"})
    assert len(found.context["cl"].result_list) == 3
    assert found.context["cl"].active_filters == [
        ("state", "pending", "?q=acct-7"),
        ("search", "acct-7", "?state=pending"),
    ]
    monkeypatch.setattr(lines, "MAX_COUNTED", 2)
    assert "holds back 2+ deliveries" in troubles()


def test_a_path_that_is_an_order_key_still_finds_other_writes(ana):
    ana.send("/relay/shop/items", method="PUT"), ana.send("/relay/shop/items/7")
    assert len(DeliverySelection.matching({"search": "/items"}).newest(5)) == 2


def test_an_outage_is_explained_from_the_database_alone(ana, upstream):
    presence.announce("worker", ["default"])
    id = ana.send().json()["id"]
    Delivery.objects.update(failed_at=ago(1), detail="Connection refused")
    Limiter.objects.create(
        upstream="shop", failed_rounds=20, failing_since=ago(600), probe_at=ago(-50), risk_at=ago(-200)
    )

    assert "Deliveries to shop have been failing for 10 min" in troubles()
    for text in (troubles(), command("show", id)):
        for part in (
            "The next is tried in",
            "No POST or PATCH is tried",
            "given up as failed at",
            "send-now",
        ):
            assert part in text


@pytest.fixture
def overdue(ana, upstream):
    presence.announce("worker", ["default"])
    line(ana, 2)
    Delivery.objects.update(run_at=ago(100), due_at=ago(100))
    return Delivery.objects.order_by("id")[0]


def test_due_deliveries_without_attempts_are_not_moving(overdue):
    assert "Deliveries to shop are not moving" in troubles()
    assert "are not moving" in command("show", overdue.id)
    assert {each.name: each.value for each in panel(None).gauges}["deliveries_stalled"]


def test_a_sender_that_froze_with_a_call_or_before_passing_a_key_on_is_noticed(overdue):
    claim_due()
    Attempt.objects.update(started_at=ago(100))
    assert stalls.find() == []  # It is only slow.
    Delivery.objects.filter(state="running").update(lease_until=ago(70))
    assert stalls.find() == ["shop"]
    Delivery.objects.filter(state="running").update(state="cancelled", finished_at=ago(70))
    assert stalls.find() == ["shop"]


@pytest.mark.parametrize(
    "reason",
    [
        lambda _: Pause.objects.create(upstream="shop"),
        lambda _: upstreams.force_open("shop", "olga"),
        lambda _: Limiter.objects.create(upstream="shop", risk_at=ago(-60)),
        lambda _: Limiter.objects.create(upstream="shop", starts=[[ago(-60).timestamp(), 1]]),
        lambda _: Delivery.objects.update(run_at=ago(5)),
        lambda delivery: Attempt.objects.create(delivery=delivery, number=1, started_at=ago(90), duration=85),
    ],
)
def test_deliveries_that_wait_for_a_reason_are_no_stall(overdue, configure, reason):
    configure(delivery={"rate": "1/h"})
    assert stalls.find() == ["shop"]
    reason(overdue)
    assert stalls.find() == []


def test_a_stall_only_degrades_health(configure, monkeypatch):
    monkeypatch.setattr(stalls, "find", lambda: ["shop"])
    with mock.patch.dict(health_checks.registered, clear=True):
        relay_checks.declare()
        found = report("ready")
    assert (found.status, "shop are not moving" in found.checks[0].detail) == ("Degraded", True)


def test_idle_upstreams_cost_the_overview_no_query(overdue, settings):
    def queries():
        with CaptureQueriesContext(connection) as made:
            panel(None)
        return len(made)

    few, shop = queries(), settings.SEAWALL["upstreams"]["shop"]
    settings.SEAWALL = {"upstreams": dict.fromkeys(["shop", *(f"u{n}" for n in range(50))], shop)}
    assert queries() == few
