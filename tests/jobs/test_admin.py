import json
import re
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from django.contrib.auth.models import Permission, User
from django.db import connection
from django.urls import reverse, reverse_lazy

from jobs import Fail, control, job
from jobs.admin.jobs import JobAdmin
from jobs.execution import hooks, outcomes, policy
from jobs.models import Job, Schedule
from jobs.schedules.declaring import declare
from jobs.schedules.firing import fire
from jobs.testing import Clock, drain
from seawall.models import AuditRecord
from seawall.sql.write_queue import waiting_at_most
from tests.jobs.operating import declare_charge, ended, states
from tests.jobs.running import start

pytestmark = pytest.mark.django_db

JOBS = "admin:seawall_jobs_job_changelist"
ENQUEUE = reverse_lazy("admin:seawall_jobs_job_enqueue")
PRUNE = reverse_lazy("admin:seawall_jobs_job_prune")
QUEUES = reverse_lazy("admin:seawall_jobs_queue_changelist")


@pytest.fixture
def failed():
    @job(name="test.charge")
    def charge(account: str) -> None:
        raise Fail(f"no account {account}")

    row = charge.using(key="charge-1").enqueue("<script>alert(1)</script>")
    drain()
    return row


def act(client, action, *rows, query="", **fields):
    selection = {"action": action, "_selected_action": [row.id for row in rows]}
    return client.post(reverse(JOBS) + query, selection | fields, follow=True).text


def page_of(row):
    return reverse("admin:seawall_jobs_job_change", args=[row.id])


def test_a_jobs_page_shows_its_arguments_and_traceback_as_text(admin_client, failed):
    page = admin_client.get(reverse("admin:seawall_jobs_job_change", args=[failed.id])).text
    assert "Traceback (most recent call last)" in page
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert(1)" not in page


def test_jobs_are_found_by_state_name_key_and_id(admin_client, failed):
    job(name="test.other")(lambda: None).enqueue()

    def found(**query):
        return list(admin_client.get(reverse(JOBS), query).context["cl"].result_list)

    assert len(found()) == 2
    for query in (
        {"state": "failed"},
        {"name": "test.charge"},
        {"q": "charge-1"},
        {"q": f" {failed.id}"},
    ):
        assert found(**query) == [failed]
    assert found(q="nothing") == []


def test_retry_and_cancel_are_recorded_and_say_what_they_left_alone(admin_client, failed):
    done = job(name="test.other")(lambda: None).enqueue()
    drain()
    page = act(admin_client, "retry", failed, done)
    assert "1 job retried." in page
    assert "1 left as it was." in page
    assert Job.objects.get(id=failed.id).state == "queued"
    assert "1 job cancelled." in act(admin_client, "cancel", failed, confirmed="yes")
    assert list(AuditRecord.objects.values_list("actor", "action", "target")) == [
        ("admin", "jobs.cancel", str(failed)),
        ("admin", "jobs.retry", str(failed)),
    ]


def test_a_running_job_is_only_asked_to_stop(admin_client):
    running, queued = declare_charge().enqueue_many(["a", "b"])
    Job.objects.filter(id=running.id).update(state="running")
    page = act(admin_client, "cancel", running, queued, confirmed="yes")
    assert "1 job cancelled. 1 running job asked to stop, and may still finish." in page
    assert states(running, queued) == ["running", "cancelled"]


def test_staff_who_may_only_view_cannot_retry(client, django_user_model, failed):
    viewer = django_user_model.objects.create(username="viewer", is_staff=True)
    viewer.user_permissions.add(Permission.objects.get(codename="view_job"))
    client.force_login(viewer)
    assert "test.charge" in act(client, "retry", failed)
    assert "Attempt 1 failed" in client.get(page_of(failed)).text
    assert "Pause<" not in client.get(QUEUES).text
    for url in (page_of(failed), ENQUEUE, PRUNE, QUEUES):
        assert client.post(url, {"action": "retry", "pause": "default", "keep": "0"}).status_code == 403
    assert Job.objects.get().state == "failed"
    viewer.user_permissions.clear()
    assert {client.get(url).status_code for url in (reverse(JOBS), page_of(failed), QUEUES)} == {403}


def test_cancelling_asks_first_and_can_take_all_that_match(admin_client):
    charge, other = declare_charge(), declare_charge("test.other").enqueue()
    rows = charge.enqueue_many(["a", "b", "c"])
    everything = {"query": "?name=test.charge", "select_across": "1"}
    assert "Cancel 3 jobs?" in act(admin_client, "cancel", rows[0], index="0", **everything)
    assert "Cancel 1 job?" in admin_client.post(page_of(other), {"action": "cancel"}).text
    bad = {"query": "?name=test.charge&since=whenever", "select_across": "1"}
    assert "nothing changed" in act(admin_client, "cancel", rows[0], confirmed="yes", **bad)
    assert set(states(other, *rows)) == {"queued"}
    assert "3 jobs cancelled." in act(admin_client, "cancel", rows[0], confirmed="yes", **everything)
    assert states(other, *rows) == ["queued", "cancelled", "cancelled", "cancelled"]


def test_older_jobs_are_reached_page_by_page_within_the_filter(admin_client, monkeypatch):
    monkeypatch.setattr(JobAdmin, "list_per_page", 2)
    oldest, _, *newest = ended(declare_charge(), "gone", "fine", "gone", "gone")
    first = admin_client.get(reverse(JOBS), {"state": "failed"}).context["cl"]
    second = admin_client.get(reverse(JOBS) + first.older_url).context["cl"]
    assert (first.result_list, second.result_list) == (newest[::-1], [oldest])
    assert (second.older_url, second.newest_url) == ("", "?state=failed")


def test_an_empty_or_misaddressed_page_says_what_to_do(admin_client):
    for query, advice in [
        ({}, "There are no jobs yet"),
        ({"state": "failed"}, "No job matches state=failed"),
        ({"state": "broken"}, "Choose one of"),
        ({"q": "a\0"}, "printable"),
        ({"before": "x"}, "is not a job"),
    ]:
        assert advice in admin_client.get(reverse(JOBS), query).text
    assert "No worker is running" in admin_client.get(QUEUES).text
    assert "may have been pruned" in admin_client.get(f"{reverse(JOBS)}17/change/", follow=True).text


def test_a_jobs_page_tells_its_story_in_order(admin_client, failed):
    Clock().advance("1m")
    admin_client.post(page_of(failed), {"action": "retry"})
    titles = [entry.title for entry in admin_client.get(page_of(failed)).context["entries"]]
    assert titles == ["Enqueued", "Attempt 1 failed", "Retried by admin", "Waits for a worker"]


def test_a_jobs_page_says_what_it_waits_for(admin_client):
    charge = declare_charge()
    done, blocked = charge.using(rate="1/h").enqueue_many([("a", 250), ("b", 1)])
    later = charge.using(delay="3h").enqueue()
    follower = charge.using(after=later).enqueue()
    paused = charge.using(queue="held").enqueue()
    control.pause("held")
    drain()
    running = charge.enqueue()
    Job.objects.filter(id=running.id).update(state="running", progress=0.25, progress_note="page 5")
    for row, text in [
        (done, "&quot;charged&quot;: 250"),
        (blocked, "allows 1 in 1 h"),
        (later, "Next run in 2 h 59 min"),
        (later, page_of(follower)),
        (follower, page_of(later)),
        (paused, "Waits for its queue to be resumed"),
        (running, "25% done: page 5"),
    ]:
        assert text in admin_client.get(page_of(row)).text


def test_a_job_is_enqueued_from_a_form_that_keeps_what_was_typed(admin_client):
    declare_charge()
    assert "test.charge(account: str = …" in admin_client.get(ENQUEUE).text
    for arguments, cause in [("{cents: 250}", "not JSON"), ('{"cents": "250x"}', "`cents`")]:
        page = admin_client.post(ENQUEUE, {"name": "test.charge", "arguments": arguments}).text
        assert cause in page
        assert "250" in page
    done = admin_client.post(
        ENQUEUE, {"name": "test.charge", "arguments": '{"cents": 250}', "delay": "5 min"}
    )
    row = Job.objects.get(state="scheduled")
    assert done.url == page_of(row)
    assert "Enqueued by admin" in admin_client.get(done.url).text
    assert "&quot;cents&quot;: 250" in admin_client.get(ENQUEUE, {"like": row.id}).text


def test_queues_are_paused_and_finished_jobs_pruned(admin_client):
    charge = declare_charge()
    ended(charge, "fine")
    Clock().advance("1m")
    waiting = charge.enqueue()
    assert "Resume<" in admin_client.post(QUEUES, {"pause": "default"}, follow=True).text
    assert drain() == 0
    assert "1 job deleted." in admin_client.post(PRUNE, {"keep": "0"}, follow=True).text
    admin_client.post(QUEUES, {"resume": "default"})
    assert (drain(), Job.objects.get()) == (1, waiting)


def test_a_schedule_links_to_its_last_job(admin_client):
    declare(replace=True)
    schedule = Schedule.objects.get(name="jobs.prune")
    fire(schedule, schedule.next_run_at)
    page = admin_client.get(reverse("admin:seawall_jobs_schedule_changelist")).text
    assert "every 5m" in page
    assert reverse("admin:seawall_jobs_job_change", args=[Job.objects.get().id]) in page


ROWS_READ = """
import json
from django.contrib.auth.models import User
from django.test import Client
from jobs import overview
from jobs.models import State
from tests.jobs.history import fill, rows_read

fill(20_000)
client = Client(headers={"host": "localhost"})
client.force_login(User.objects.create(username="ann", is_staff=True, is_superuser=True))

def look(url):
    assert client.get(url).status_code == 200

queries = ["", "name=rare", "queue=mail", "q=key-700", "q=nothing", "since=1h"]
queries += [f"state={state}" for state in State]
urls = [f"/admin/seawall_jobs/job/?{query}" for query in queries] + ["/api/v1/jobs/?state=succeeded"]
read = {url: rows_read(lambda: look(url)) for url in urls}
print(json.dumps(read | {"overview": rows_read(lambda: overview.queues(most=20))}))
"""


def test_lists_read_about_a_page_of_a_large_table_and_need_no_redis(site, postgres_url):
    site.redis.kill()
    read = json.loads(site.python(ROWS_READ))
    assert read["/admin/seawall_jobs/job/?"] == 51
    assert read.pop("overview") < 1000
    assert read.pop("/admin/seawall_jobs/job/?q=nothing") < 2500  # The unfinished jobs, and no others.
    assert {url: rows for url, rows in read.items() if rows > 60} == {}


@pytest.mark.parametrize("form", ["list", "page", "confirmation"])
def test_an_action_applies_only_to_the_attempt_that_was_shown(admin_client, failed, form):
    if form == "confirmation":
        page = act(admin_client, "cancel", failed)
    else:
        page = admin_client.get(page_of(failed) if form == "page" else reverse(JOBS)).text
    [shown] = re.findall(r'name="shown" value="([^"]+)"', page)
    control.retry(failed.id)
    drain()

    verb = "cancel" if form == "confirmation" else "retry"
    answer = act(admin_client, verb, failed, shown=shown, confirmed="yes")

    assert "1 job changed after the page was shown" in answer
    assert Job.objects.values_list("state", "attempt").get() == ("failed", 2)


def titles_of(client, row):
    return [entry.title for entry in client.get(page_of(row)).context["entries"]]


def test_cancelling_a_member_says_what_goes_with_it_and_each_job_says_what_cancelled_it(admin_client):
    charge = declare_charge()
    member, other = charge.using(delay="1h").enqueue_many(["a", "b"])
    total = declare_charge("test.total").using(after=[member, other]).enqueue()
    mail = declare_charge("test.mail").using(after=total).enqueue()
    tidy = declare_charge("test.tidy").using(after_ended=[member, other]).enqueue()
    question = act(admin_client, "cancel", member)
    assert "also cancels 2 follow-up jobs, which could then never start: test.total, test.mail." in question
    assert "also cancels" not in act(admin_client, "cancel", mail)

    act(admin_client, "cancel", member, confirmed="yes")
    assert admin_client.get(page_of(member)).context["is_open"]  # Its follow-up has yet to be cancelled.
    drain()
    control.cancel(tidy.id, by="the customer")
    assert titles_of(admin_client, member) == [
        "Enqueued",
        "Cancelled by admin",
        "Jobs that were to follow it",
    ]
    assert titles_of(admin_client, mail) == ["Enqueued", "Cancelled with a job that it needed"]
    assert titles_of(admin_client, tidy) == ["Enqueued", "Cancelled by the customer"]
    assert "Other jobs wait for this one" not in titles_of(admin_client, other)
    assert not admin_client.get(page_of(member)).context["is_open"]
    assert admin_client.get(f"/api/v1/jobs/{total.id}/").json()["cancelled_by"] == f"job {member.id}"

    answer = act(admin_client, "retry", total)
    assert "1 job not retried. It needs a job that is cancelled" in answer
    assert "1 job retried" not in answer
    assert "3 jobs retried." in act(admin_client, "retry", mail, total, member)
    drain()
    assert states(member, total, mail) == ["succeeded", "waiting", "waiting"]


def test_staff_who_may_only_view_are_not_told_which_operator_cancelled(client, admin_client, failed):
    act(admin_client, "cancel", failed, confirmed="yes")
    viewer = User.objects.create(username="viewer", is_staff=True)
    viewer.user_permissions.add(Permission.objects.get(codename="view_job"))
    client.force_login(viewer)
    assert titles_of(client, failed)[-1] == "Cancelled by an operator"


@pytest.mark.django_db(transaction=True)
def test_an_action_that_finds_the_database_locked_after_it_began_says_so(admin_client, failed, monkeypatch):
    with closing(sqlite3.connect(connection.settings_dict["NAME"], isolation_level=None)) as other:
        monkeypatch.setattr(JobAdmin, "needs_confirmation", lambda *_: not other.execute("BEGIN IMMEDIATE"))
        with waiting_at_most(0):
            answer = admin_client.post(
                page_of(failed), {"action": "retry", "csrfmiddlewaretoken": "one page"}
            )
    assert (answer.status_code, states(failed)) == (503, ["failed"])
    assert "look before you try again" in answer.text


@pytest.mark.django_db(transaction=True)
def test_a_double_click_that_stops_an_atomic_job_on_sqlite_is_recorded_once():
    running, recorded = start(declare_charge(atomic=True).enqueue()), []
    clicks = [control.begin_cancel(running.id, partial(recorded.append, by), None, by) for by in "ab"]
    hooks.transact(lambda: outcomes.record(running, policy.PUT_BACK))
    assert ([finish() for finish in clicks], recorded) == ([True, True], ["a"])
    assert Job.objects.values_list("state", "cancelled_by").get() == ("cancelled", "a")
