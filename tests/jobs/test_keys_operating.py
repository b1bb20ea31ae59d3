"""What operators see of jobs' keys, and do with them."""

import json
import re
from html import unescape

import pytest
from django.db import connection

from dashboard.panels.queues import panel
from jobs import control, job, overview
from jobs.models import Job
from jobs.operating import key_backlogs, operations, timeline
from jobs.operating.selection import JobSelection
from jobs.testing import Clock, drain
from seawall.formatting import timestamp
from seawall.interfaces.history import actions
from tests.jobs.deployment import deployed
from tests.jobs.operating import declare_charge, states
from tests.jobs.running import run, start
from tests.jobs.test_command import jobs
from tests.support.databases import migrated_copy

pytestmark = pytest.mark.django_db

LIST, QUEUES, API = "/admin/seawall_jobs/job/", "/admin/seawall_jobs/queue/", "/api/v1/jobs/"


@pytest.fixture
def charge():
    return declare_charge()


def found(**filters):
    return {row.id for row in JobSelection.matching(filters).newest(100)}


def ids(*rows):
    return {row.id for row in rows}


def test_each_key_filters_and_is_searched_for(charge):
    other = declare_charge("test.other")
    ordered = [each.using(order_key="a b").enqueue() for each in (charge, other)]
    debounced = [each.using(debounce=0, debounce_key="a b").enqueue() for each in (charge, other)]
    fair = charge.using(fair_key="tenant").enqueue()
    borrowed = charge.using(fair_key="test.other").enqueue()
    charge.using(concurrency=1, limit_key="pool").enqueue()
    drain()
    limited = charge.using(concurrency=1, limit_key="pool", delay=60).enqueue()
    assert found(order_key="a b") == ids(*ordered)
    assert found(debounce_key="a b") == ids(*debounced)
    assert found(debounce_key="a b", name="test.other") == ids(debounced[1])
    assert found(search="a b") == ids(*ordered, *debounced)
    assert found(fair_key="tenant") == found(search="tenant") == ids(fair)
    assert found(fair_key="test.other") == ids(ordered[1], debounced[1], borrowed)
    assert found(limit_key="pool") == found(search="pool") == ids(limited)
    for name in ("order_key", "debounce_key", "fair_key", "limit_key"):
        assert found(**{name: "a"}) == found(**{name: "a b "}) == set()


def test_a_jobs_page_links_each_key_to_a_list_that_has_the_job(admin_client, charge):
    row = charge.using(debounce=5, fair_key="t&1 ", concurrency=1, expires="1h").enqueue("a&b #c")
    page = admin_client.get(f"{LIST}{row.id}/change/").text
    links = re.findall(r'href="([^"]+\?(\w+)_key=[^"]+)"', page)
    assert [kind for _, kind in links] == ["debounce", "fair", "limit"]
    assert all(str(row.id) in admin_client.get(unescape(url)).text for url, _ in links)
    shown = admin_client.get(f"{API}{row.id}/").json()
    assert (shown["debounce_key"], shown["fair_key"], shown["order_key"]) == (row.debounce_key, "t&1 ", "")
    assert shown["expires_at"]
    assert f"at {timestamp(row.expires_at)}" in jobs("show", row.id)
    assert "Limit key: test.charge" in jobs("show", row.id)


def test_the_holder_and_those_behind_it_name_each_other(admin_client, charge, monkeypatch):
    first, second, third = charge.using(order_key="acct").enqueue_many(["gone", "b", "c"])
    assert "holds the order key acct. That job waits for a worker." in jobs("show", third.id)
    assert not re.search("behind|Holds back", jobs("show", charge.using(order_key="other").enqueue().id))
    drain()
    later = charge.using(order_key="acct", delay=60).enqueue()
    assert states(first, second, later) == ["failed", "waiting", "scheduled"]
    for row in (second, third, later):
        text = jobs("show", row.id)
        assert "That job has failed" in text
        assert f"{first.id} (failed)" in text
        assert "Holds back" not in text
        assert admin_client.get(f"{API}{row.id}/").json()["held_back_by"] == str(first.id)
    assert "Waits for its turn" in jobs("show", second.id)
    assert re.search(f"Holds back 2 jobs with the order key acct\n.*\n.*{second.id}", jobs("show", first.id))
    monkeypatch.setattr(timeline, "MAX_HELD_COUNTED", 1)
    assert "Holds back 1+ jobs" in jobs("show", first.id)


def test_the_overview_counts_only_the_failed_jobs_that_have_others_behind_them(charge):
    def said():
        drain()
        return [each.text for each in panel(None).troubles if "failed" in each.text]

    charge.enqueue("gone")
    charge.using(order_key="acct").enqueue("gone")
    assert said() == ["2 jobs failed in the queue default"]
    charge.using(order_key="acct").enqueue_many(["a", "b"])
    assert said() == ["2 jobs failed in the queue default, holding back 1 order key"]


def test_debounced_expired_and_superseded_jobs_explain_themselves(charge):
    @job(name="test.sync", debounce=30, max_debounce=100, retries=1, retry_delay=600)
    def sync() -> None:
        raise ValueError

    sync.on_failure(lambda: None)
    clock, old, late = Clock(), sync.enqueue(), charge.using(expires=10).enqueue()
    assert re.search(r"postpones it until .* at the latest", jobs("show", old.id))
    clock.advance(31)
    drain()
    assert "had not started in time" in jobs("show", late.id)
    assert "postpones" not in jobs("show", old.id)
    new = sync.enqueue()
    assert re.search(f"Cancelled by a newer job(.|\n)*{new.id}", jobs("show", old.id))
    control.cancel(new.id)
    assert jobs("retry", old.id).strip() == "1 job retried."


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("by", ["ids", "filter", "pages"])
def test_cancelling_a_line_starts_none_of_it(charge, by, monkeypatch):
    monkeypatch.setattr(operations, "_READ_AT_ONCE", 2)
    monkeypatch.setattr(actions, "MAX_AT_ONCE", 3 if by == "pages" else 1000)
    ordered = charge.using(order_key="acct")
    last = charge.using(order_key="acct", delay=1).enqueue()  # The oldest, but it joins the line last.
    rows = [*ordered.enqueue_many(["gone", "a", "b", "c", "d"]), last]
    Clock().advance(2)
    drain()
    Job.objects.filter(id=rows[0].id).update(state="scheduled", run_at="2100-01-01T00:00Z")
    rows.append(charge.using(order_key="acct", delay=600).enqueue())
    selection = JobSelection.of(ids(*rows)) if by == "ids" else JobSelection.matching({"order_key": "acct"})
    changed, after = 0, None
    for _ in rows:
        applied = operations.CANCEL.apply(selection, "ann", after=after, progress=lambda _: drain())
        changed, after = changed + applied.changed, applied.next
        assert applied.skipped == 0
        if after is None:
            break
    assert (changed, states(*rows)) == (7, ["cancelled"] * 7)


def test_a_running_job_is_asked_to_stop_last_and_counted_once(charge):
    rows = charge.using(order_key="acct").enqueue_many(["a", "b", "c"])
    start(rows[0])
    selection = JobSelection.matching({"order_key": "acct"})
    assert list(operations.CANCEL.targets(selection)) == rows[::-1]
    applied = operations.CANCEL.apply(selection, "ann")
    assert (applied.changed, applied.stopping, applied.skipped) == (3, 1, 0)
    assert operations.CANCEL.apply(selection, "ann").changed == 0


def test_the_jobs_behind_one_that_has_sqlites_lock_are_cancelled_with_it(request, tmp_path):
    with deployed(tmp_path / "site", migrated_copy(request, "sqlite", tmp_path)) as live:
        calls = [("first", "gate"), *((f"next{n}",) for n in range(20))]
        rows = live.ask(f"[row.id for row in post.using(order_key='acct').enqueue_many({calls})]")
        live.worker(wait=False)
        live.wait_at("gate")
        said = live.site.run("jobs", "cancel", "--order-key=acct", "--json").stdout
        live.wait_for("cancelled", *rows)
        assert (json.loads(said)["changed"], json.loads(said)["skipped"]) == (21, 0)
        assert live.ask("Job.objects.exclude(started_at=None).count()") == 1


def test_the_largest_backlogs_are_listed_and_a_flood_hides_no_other_key(admin_client, charge):
    holder, *_ = charge.using(order_key="acct").enqueue_many(["gone", "a", "b"])
    run(holder)
    charge.using(order_key="alone", delay=60).enqueue()
    charge.using(debounce=60).enqueue()
    for key, count in {"a": 9, "b": 1, "c": 3}.items():
        charge.using(fair_key=key, queue="bulk").enqueue_many([()] * count)
    top = key_backlogs.largest(overview.queues(), most=4)
    assert [(each.key, each.depth) for each in top.fair_keys if each.queue == "bulk"] == [
        *(("a", "4+"), ("c", "3"), ("b", "1"))
    ]
    assert [(each.key, each.count, each.holder) for each in top.order_keys] == [("acct", 3, holder)]
    assert not top.incomplete
    page = admin_client.get(QUEUES).text
    assert "?fair_key=a&amp;queue=bulk" in page
    assert str(holder.id) in page
    assert admin_client.get(f"{API}keys/").json() == json.loads(jobs("keys", "--json"))
    assert f"{holder.id} (failed)" in jobs("keys")
    for key in "defghijk":
        charge.using(fair_key=key, queue="bulk").enqueue_many([()] * 2)
    assert key_backlogs.largest(overview.queues(), most=1).incomplete


def test_enqueueing_takes_keys_and_says_when_it_merged(admin_client, charge, capsys):
    declare_charge("test.sync", debounce=60)
    options = {"order_key": "o", "fair_key": "f", "expires": "1h"}
    admin_client.post(f"{LIST}enqueue/", {"name": "test.charge", **options})
    admin_client.post(API, {"name": "test.charge", **options}, content_type="application/json")
    jobs("enqueue", "test.charge", "--order-key=o", "--fair-key=f", "--expires=1h")
    assert [(row.order_key, row.fair_key, bool(row.expires_at)) for row in Job.objects.all()] == [
        ("o", "f", True)
    ] * 3
    for bad in ({"expires": "soon"}, {"expires": [1]}, {"name": "test.sync", "order_key": "o"}):
        answer = admin_client.post(API, {"name": "test.charge", **bad}, content_type="application/json")
        assert answer.status_code == 400
    sync = {"name": "test.sync"}
    answers = [admin_client.post(API, sync, content_type="application/json") for _ in range(2)]
    assert [each.status_code for each in answers] == [201, 200]
    assert "Merged into" in admin_client.post(f"{LIST}enqueue/", sync, follow=True).text
    assert jobs("enqueue", "test.sync").strip() == answers[0].json()["id"]
    assert "Merged into" in capsys.readouterr().err


def test_sqlite_finds_keys_and_their_backlogs_through_indexes(charge):
    charge.using(order_key="k", fair_key="k", concurrency=1, limit_key="k").enqueue_many(["a", "b"])
    charge.using(debounce=0, debounce_key="k").enqueue()
    statements = []
    with connection.execute_wrapper(lambda run, *call: statements.append(call[:2]) or run(*call)):
        for name in ("order_key", "debounce_key", "fair_key", "limit_key", "search"):
            assert found(**{name: "k"})
        assert found(fair_key="test.charge")
        listing = len(statements)
        key_backlogs.largest(overview.queues())
        overview.failed_holders()
    for index, (sql, parameters) in enumerate(statements):
        with connection.cursor() as cursor:
            plan = str(cursor.execute(f"EXPLAIN QUERY PLAN {sql}", parameters).fetchall())
        assert not re.search(r"SCAN (seawall_jobs_job|U0)(?! USING (COVERING )?INDEX seawall_job_)", plan), (
            sql
        )
        assert index < listing or not re.search("list_line|list_fair|TEMP B-TREE", plan), (sql, plan)


ROWS_READ = """
import json
from django.db import connection
from jobs import overview
from jobs.operating import key_backlogs
from jobs.operating.selection import JobSelection
from tests.jobs.history import fill, rows_read

fill(20_000)
with connection.cursor() as cursor:
    cursor.execute('''
        UPDATE seawall_jobs_job SET place = n,
            fair_key = CASE WHEN n < 12000 THEN 'old' ELSE 'k' || n % 20 END,
            line = CASE WHEN n < 6000 THEN 'order old' WHEN n < 12000 THEN 'debounce jobs.prune old'
                WHEN n % 40 < 20 THEN 'order k' || n % 20 ELSE 'debounce jobs.prune k' || n % 20 END
        FROM (SELECT id AS own, SUBSTR(key, 5)::int AS n FROM seawall_jobs_job) AS numbered WHERE id = own;
        ANALYZE seawall_jobs_job
    ''')
read = {
    f"{name}={key}": rows_read(lambda: JobSelection.matching({name: key}).newest(51))
    for name in ("order_key", "debounce_key", "fair_key", "limit_key", "search")
    for key in ("k7", "old", "none")
}
queues = overview.queues()
read["backlogs"] = rows_read(lambda: key_backlogs.largest(queues, most=20))
read["holders"] = rows_read(overview.failed_holders)
print(json.dumps(read))
"""


def test_postgresql_reads_no_history_to_find_keys_and_their_backlogs(site, postgres_url):
    read = json.loads(site.python(ROWS_READ))
    # A text that is several kinds of key at once reads those keys' own jobs, and no others.
    assert read.pop("search=k7") < 600
    assert read.pop("search=old") < 12_010
    for unfinished in ("limit_key=k7", "limit_key=old", "limit_key=none", "search=none"):
        assert read.pop(unfinished) < 3000
    assert {what: rows for what, rows in read.items() if rows > 300} == {}
