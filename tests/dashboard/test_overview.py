import json
import re
from datetime import timedelta
from html import unescape
from io import StringIO
from logging import DEBUG
from unittest import mock

import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from cache_app import data_cache
from dashboard import charts, overview
from dashboard.panels import upstreams as upstreams_panel
from health import dependencies
from inbound import events as inbound_events
from jobs import job
from jobs.models import Job, Schedule
from jobs.operating import operations
from outbound import CircuitOpen, session
from outbound.operating import outcomes
from outbound.testing import Reply, Upstream
from relay.models import Delivery
from seawall import health_checks, operators, panels
from seawall.telemetry.counter_store import HOUR
from seawall.telemetry.events import Event
from seawall.telemetry.series import Counts
from tests.jobs.conftest import _forget_declared_jobs  # noqa: F401
from tests.jobs.operating import declare_charge, ended
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _only_the_redis_check():
    """The others run on threads of their own, which cannot see a test's rows."""
    with mock.patch.dict(health_checks.registered, clear=True):
        health_checks.check("redis", critical=False)(dependencies.Redis)
        yield


@pytest.fixture
def upstream(settings):
    with Upstream() as upstream:
        policy = {"retry": False, "breaker": {"minimum_calls": 10, "open_for": 60}}
        settings.SEAWALL = {
            "upstreams": {"api": {"url": upstream.url, **policy, "relay": {"callers": ["a"]}}}
        }
        upstream.script("*", Reply(500))
        yield upstream


def status(*arguments):
    output, code = StringIO(), 0
    try:
        call_command("status", *arguments, stdout=output)
    except SystemExit as stop:
        code = stop.code
    return code, json.loads(output.getvalue()) if "--json" in arguments else output.getvalue()


def troubles():
    return {trouble.key: trouble.level for trouble in overview.collect().troubles}


def fail_calls(count):
    for _ in range(count):
        session("api").get("/")


def test_a_new_site_has_no_trouble_and_says_what_to_do_next(redis, admin_client):
    page = admin_client.get("/admin/").text
    for text in ("Nothing is wrong", "No upstream is declared", "None is running", "None in this time"):
        assert text in page
    code, text = status("--fail", " Warning")
    assert (code, text.splitlines()[0]) == (0, "Nothing is wrong.")


def test_trouble_comes_worst_first_and_every_link_leads_to_its_rows(redis, upstream, admin_client):
    failed, _ = ended(declare_charge(), "gone", "fine")
    operations.set_paused("mail", True, "ada")
    assert status()[0] == 0
    assert status("--fail", "warning")[0] == 1
    fail_calls(10)
    eventually(lambda: "upstreams circuit api" in troubles())

    code, seen = status("--json")
    assert (code, seen["level"], status("--fail", "never")[0]) == (1, "critical", 0)
    assert [(each["level"], each["text"]) for each in seen["troubles"]] == [
        ("critical", "The circuit of api is open"),
        ("warning", "1 job failed in the queue default"),
        ("notice", "The queue mail is paused"),
    ]
    assert (seen["now"]["failed_jobs"], seen["upstreams"][0]["errors"]) == (1, 1)
    assert str(failed.id) in admin_client.get(seen["troubles"][1]["url"]).text

    page = admin_client.get("/admin/").text
    assert page.index("2 things need attention") < page.index("circuit of api") < page.index("1 job failed")
    links = {unescape(link) for link in re.findall(r'<a href="(/admin/seawall[^"]*)"', page)}
    assert len(links) > 12
    assert {link: admin_client.get(link).status_code for link in links} == dict.fromkeys(links, 200)


def test_traffic_is_told_apart_and_becomes_trouble_only_as_a_pattern(redis, upstream):
    def answer(status, count):
        for _ in range(count):
            inbound_events.answered(method="GET", path="/", status=status, seconds=0.02)

    answer(200, 90), answer(499, 3), answer(500, 4), fail_calls(4)
    for _ in range(4):
        data_cache.get_or_set("k", lambda: 1)
    assert troubles() == {"upstreams failing api": "warning"}  # Its latest attempt has failed.
    answer(504, 1), answer(503, 2), fail_calls(1)
    (
        inbound_events.refused(status=503, code="overloaded"),
        inbound_events.refused(status=503, code="overloaded"),
    )
    assert troubles() == dict.fromkeys(
        ["requests failing", "requests shed", "upstreams failing api"], "warning"
    )

    seen = overview.collect()
    shown = {label: (figure.text, figure.note) for label, figure in seen.headlines.items()}
    assert shown["requests"] == ("100", "5 failed, p95 24 ms")
    assert shown["shed requests"] == ("2", "3 abandoned")
    assert shown["cache hit ratio"] == ("75%", "3 hits, 1 misses")
    drawn = charts.draw(seen.panels["requests"].charts[0], overview.history_of(HOUR), HOUR)
    totals = {shape.label: shape.total for shape in drawn.shapes}
    assert totals == {"served": "90", "abandoned": "3", "shed": "2", "failed": "5"}


def test_what_has_waited_too_long_or_waits_for_a_person_is_trouble(redis, upstream, admin_client):
    long_ago = timezone.now() - timedelta(hours=1)
    job(name="test.late")(lambda: None).enqueue()
    Job.objects.update(run_at=long_ago)
    for name, error in (("late", ""), ("broken", "no such job")):
        Schedule.objects.create(name=name, every=60, timezone="UTC", next_run_at=long_ago, error=error)
    for state in ("pending", "failed", "unknown"):
        Delivery.objects.create(upstream="api", method="POST", state=state, due_at=long_ago, body=b"")
    assert troubles() == {
        "deliveries unknown api": "critical",
        "deliveries failed api": "warning",
        "deliveries late api": "warning",
        "queues late default": "warning",
        "schedules late": "warning",
        "schedules broken": "warning",
    }
    page = admin_client.get(overview.collect().troubles[0].url).text
    assert [row.state for row in Delivery.objects.all() if str(row.id) in page] == ["unknown"]


def test_without_redis_the_page_shows_what_the_database_and_this_process_know(
    own_redis, upstream, admin_client
):
    ended(declare_charge(), "gone")
    own_redis.kill()
    with pytest.raises(CircuitOpen):
        fail_calls(11)
    page = admin_client.get("/admin/?span=day").text
    for text in ("circuit of api is open", "redis check is Degraded", "1 job failed", "kept in Redis"):
        assert text in page
    assert status("--json")[1]["now"]["requests"] is None
    metrics = admin_client.get("/metrics").text
    assert "seawall_redis_up 0.0" in metrics
    assert 'seawall_queue_jobs{queue="default",state="failed"} 1.0' in metrics
    assert "_total" not in metrics


def test_a_panel_that_raises_is_trouble_and_spares_the_others(redis, admin_client):
    with mock.patch.dict(panels.sources):
        panels.register("stock", lambda recent: {}["hunter2"])
        page, metrics = admin_client.get("/admin/").text, admin_client.get("/metrics").text
    assert ("Cannot read the stock" in page, "Queued jobs" in page, "hunter2" in page) == (True, True, False)
    assert 'seawall_panel_up{panel="stock"} 0.0' in metrics


def test_users_text_stays_text(redis, admin_client):
    nasty = "<b onclick=x>`<i>`\x1b[2J"
    operators.record(nasty, "cache.invalidate", nasty)
    Schedule.objects.create(name=nasty, every=60, timezone="UTC", next_run_at=timezone.now())

    @health_checks.check("search")
    def search():
        raise ValueError(nasty)

    page = admin_client.get("/admin/", {"span": nasty}).text
    assert (page.count("&lt;b onclick=x&gt;"), "<b onclick" in page, "<i>" in page) == (4, False, False)
    assert "\x1b" not in status()[1]


def test_only_operators_see_the_overview_and_the_metrics(redis, client):
    assert client.get("/metrics").status_code == 401
    user = User.objects.create_user("ada", is_staff=True)
    user.user_permissions.add(Permission.objects.get(codename="view_job"))
    client.force_login(user)
    page = client.get("/admin/").text
    assert ("Nothing is wrong" in page, "Upstreams" in page, "Jobs" in page) == (False, False, True)
    assert client.get("/metrics").status_code == 403
    user.user_permissions.add(Permission.objects.get(codename="operate"))
    assert "Nothing is wrong" in client.get("/admin/").text
    assert "Nothing is wrong" not in client.get("/admin/seawall_jobs/").text
    assert client.get("/metrics", headers={"Accept": "application/openmetrics-text"}).status_code == 200


@given(st.lists(st.tuples(st.integers(0, 10**9), st.integers(0, 10**9)), min_size=1, max_size=5))
def test_bars_fit_their_chart_and_no_count_is_invisible(steps):
    layers = [panels.Layer(name, "good", lambda counts, name=name: counts.total(name)) for name in "ab"]
    history = {60 * place: Counts({"a": a, "b": b}) for place, (a, b) in enumerate(steps)}
    drawn = charts.draw(panels.Chart("Test", layers), history, HOUR)
    for layer, shape in enumerate(drawn.shapes):
        bars = [tuple(map(float, bar)) for bar in re.findall(r" (\S+?)h\d+v-([\d.]+)", shape.path)]
        assert len(bars) == sum(step[layer] > 0 for step in steps)
        assert all(height >= 1 and foot - height >= -2 for foot, height in bars)


def test_the_schedules_table_says_when_it_lists_only_some(redis, admin_client):
    soon = timezone.now() + timedelta(hours=1)
    for number in range(7):
        assert ("active schedules" in status()[1]) == (number > 5)
        Schedule.objects.create(name=f"s{number}", every=60, timezone="UTC", next_run_at=soon)
    note = "The next 5 of 7 active schedules."
    assert note in admin_client.get("/admin/").text
    assert note in status()[1]
    assert status("--json")[1]["notes"]["schedules"] == note


def test_counters_that_reach_a_bound_say_that_the_figures_are_incomplete(redis, monkeypatch):
    monkeypatch.setattr("seawall.telemetry.counters.MAX_LABEL_SETS", 1)
    sold = Event("test.sold", "{item}", DEBUG, ("item",))
    sold(item="a")
    assert troubles() == {}
    sold(item="b")
    assert troubles() == {"counters merged": "notice"}
    assert "The figures for test.sold are incomplete" in status()[1]
    monkeypatch.setattr("seawall.telemetry.counter_store.MAX_SERIES", 0)
    Event("test.new", "New", DEBUG)()
    assert troubles() == {"counters merged": "notice", "counters dropped": "notice"}


def test_an_upstream_that_has_recovered_does_not_fail_again_as_its_counts_age(redis, upstream, monkeypatch):
    counts = Counts({f"outbound.attempted|upstream=api|outcome={status}": 50 for status in (200, 500)})
    outcomes.failed("api", "status_500", ""), outcomes.succeeded("api")
    counts = Counts.together([counts, Counts({"outbound.attempted|upstream=api|outcome=200": 200})])
    assert [each.key for each in upstreams_panel.panel(counts).troubles] == ["failing api"]
    later = timezone.now() + timedelta(minutes=2)
    monkeypatch.setattr(timezone, "now", lambda: later)
    assert upstreams_panel.panel(counts).troubles == []


def test_an_upstreams_failure_stands_above_the_failed_requests_that_it_causes(redis, upstream):
    fail_calls(5)
    for _ in range(5):
        inbound_events.answered(method="GET", path="/", status=502, seconds=0.02)
    assert list(troubles().items()) == [
        ("upstreams failing api", "warning"),
        ("requests failing", "critical"),
    ]
    assert status()[0] == 1
