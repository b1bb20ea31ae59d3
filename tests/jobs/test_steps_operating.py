"""What operators see of jobs' steps, and do with them."""

import json
import re
from html import unescape

import pytest
from django.contrib.auth.models import Permission, User
from django.core.management import CommandError
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dashboard.panels.queues import panel
from jobs import control, steps
from jobs.models import Event, Job, Step
from jobs.operating import operations
from jobs.operating.selection import JobSelection
from jobs.testing import Clock, drain
from seawall.interfaces.history.selection import BadFilter
from seawall.interfaces.json_input import typed_value
from seawall.models import AuditRecord
from tests.jobs.test_command import jobs
from tests.jobs.test_steps import Shop, declared, now

pytestmark = pytest.mark.django_db

LIST, API, EVENTS = "/admin/seawall_jobs/job/", "/api/v1/jobs/", "/api/v1/events/"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def waiting(shop):
    row = shop.checkout.enqueue(7)
    drain()
    return row


def page(client, row):
    return unescape(client.get(f"{LIST}{row.id}/change/").text)


def found(**filters):
    return {row.id for row in JobSelection.matching(filters).newest(100)}


def test_a_job_that_waits_or_sleeps_reads_as_such_everywhere(admin_client, waiting):
    for text in (page(admin_client, waiting), jobs("show", waiting.id)):
        assert re.search(
            r"Step 1: reserve.*Step 2: charge.*9\.90.*Step 3: Waits for the event paid:7", text, re.S
        )
        assert "times out in 2 d 23 h" in text
        assert "Next run" not in text
        assert "Run now" not in text
    assert "waits for paid:7" in admin_client.get(LIST).text
    assert "waits for paid:7" in jobs("list")
    shown = admin_client.get(f"{API}{waiting.id}/").json()
    assert shown == json.loads(jobs("show", waiting.id, "--json"))
    assert [step["state"] for step in shown["steps"]] == ["succeeded", "succeeded", "waiting"]
    assert shown["steps"][1]["undo"] == {"name": "test.refund", "id": None, "state": None}
    assert admin_client.get(API).json()["results"][0]["suspended_in"]["name"] == "paid:7"
    assert operations.SUSPENDED in admin_client.post(f"{API}{waiting.id}/retry/").json()["detail"]

    steps.emit("paid:7", "by card")
    drain()
    text = page(admin_client, waiting)
    assert re.search("Received the event paid:7.*by card.*Sleeps in cooling-off.*wakes in 59 min", text, re.S)
    assert "Emit the event" not in text
    assert "sleeps in cooling-off" in admin_client.get(LIST).text


def test_a_steps_error_and_a_timeout_are_shown(shop, waiting):
    shop.label_fails, clock = True, Clock()
    other = shop.checkout.enqueue(8)
    steps.emit("paid:8")
    drain()
    clock.advance("1h")
    drain()
    assert re.search(
        "ship raised an error.*No label.*Attempt 1 failed.*Next run", jobs("show", other.id), re.S
    )
    clock.advance("3d")
    drain()
    assert "The wait for the event paid:7 timed out" in jobs("show", waiting.id)


def test_many_steps_and_large_results_are_left_out_but_can_be_had(admin_client):
    row = declared(lambda: steps.run("large", lambda: "x" * 200_000) and None).enqueue()
    drain()
    with CaptureQueriesContext(connection) as queries:
        page(admin_client, row)
    few = len(queries)
    large = Step.objects.get()
    Step.objects.update(position=9999)
    times = {"started_at": large.started_at, "finished_at": large.started_at}
    Step.objects.bulk_create(
        Step(job=row, position=n, kind="run", name=f"s{n}", **times) for n in range(9999)
    )
    with CaptureQueriesContext(connection) as queries:
        text = page(admin_client, row)
    assert len(queries) <= few
    assert len(text) < 60_000
    assert re.search("9,950 earlier steps are left out.*Step 9951: s9950.*too large", text, re.S)
    shown = admin_client.get(f"{API}{row.id}/").json()
    assert (shown["step_count"], len(shown["steps"]), shown["steps"][-1]["result_omitted"]) == (
        10_000,
        50,
        True,
    )
    first = admin_client.get(f"{API}{row.id}/steps/?offset=9996&limit=2").json()
    last = admin_client.get(first["next"]).json()
    assert [step["name"] for step in first["results"] + last["results"]] == [
        "s9996",
        "s9997",
        "s9998",
        "large",
    ]
    assert (last["next"], len(last["results"][-1]["result"])) == (None, 200_000)
    assert admin_client.get(f"{API}{row.id}/steps/?offset=10000").json()["results"] == []
    for query in ("page=2", "limit=0", "offset=-1", "limit=1&limit=2"):
        assert admin_client.get(f"{API}{row.id}/steps/?{query}").status_code == 400
    everything = json.loads(jobs("show", row.id, "--json"))["steps"]
    assert (len(everything), everything[-1]) == (10_000, last["results"][-1])


def test_the_jobs_that_wait_for_an_event_are_found_through_the_index(shop, waiting):
    cancelled, _ = shop.checkout.enqueue(7), shop.checkout.enqueue(70)
    drain()
    control.cancel(cancelled.id)
    assert found(waits_for_event="paid:7") == found(search=" paid:7 ") == {waiting.id}
    if connection.vendor == "postgresql":
        connection.cursor().execute("SET LOCAL enable_seqscan = off")
    assert "seawall_step_waiting" in JobSelection.matching({"search": "paid:7"}).rows.explain()
    steps.emit("paid:7")
    drain()
    assert found(waits_for_event="paid:7") == set()


def test_an_event_is_emitted_from_the_waiting_jobs_page_and_its_first_value_stands(admin_client, waiting):
    url = re.search(r'href="([^"]+/emit/[^"]+)"', page(admin_client, waiting))[1]
    assert 'value="paid:7"' in admin_client.get(url).text
    refused = admin_client.post(url, {"event": "paid:7", "value": "{'cents': 990}"}).text
    assert "This is not JSON" in refused
    assert not Event.objects.exists()
    done = admin_client.post(url, {"event": " paid:7", "value": '{"cents": 990}\r\n'}, follow=True)
    assert done.redirect_chain == [(f"{LIST}{waiting.id}/change/", 302)]
    assert "1 job waited for it" in done.text

    again = admin_client.post(url, {"event": "paid:7", "value": "0"}, follow=True).text
    for text in (unescape(again), jobs("emit", "paid:7", "other")):
        assert 'Its first value stands: {"cents": 990}' in text
    answer = admin_client.post(EVENTS, {"name": "paid:7", "value": 1}, "application/json")
    assert (answer.status_code, answer.json()["is_new"], answer.json()["value"]) == (
        200,
        False,
        {"cents": 990},
    )
    assert list(AuditRecord.objects.values_list("action", "target")) == [("jobs.emit", "paid:7")]
    drain()
    assert Step.objects.get(name="paid:7").result == {"cents": 990}


def test_the_api_and_the_command_emit_and_refuse_bad_input(admin_client, tmp_path):
    assert admin_client.post(EVENTS, {"name": "a/b"}, "application/json").status_code == 201
    for body in ({}, {"name": "a\nb"}, {"name": "a", "value": "x" * 300_000}, {"name": "a", "val": 1}):
        assert admin_client.post(EVENTS, body, "application/json").status_code == 400
    (file := tmp_path / "value.json").write_text("[false]", encoding="utf-16")
    assert json.loads(jobs("emit", "c", f"@{file}", "--json"))["value"] == [False]
    assert "No job waits for it now" in jobs("emit", "d")
    with pytest.raises(CommandError, match="1 to 255"):
        jobs("emit", " ")
    assert Event.objects.count() == AuditRecord.objects.count() == 3


def test_only_operators_emit(client, waiting):
    viewer = User.objects.create(username="viewer", is_staff=True)
    viewer.user_permissions.add(Permission.objects.get(codename="view_job"))
    client.force_login(viewer)
    assert "Waits for the event" in page(client, waiting)
    assert "/emit/" not in page(client, waiting)
    assert client.post(f"{LIST}emit/", {"event": "paid:7"}).status_code == 403
    assert client.post(EVENTS, {"name": "paid:7"}, "application/json").status_code == 403


def test_a_value_is_read_as_it_is_typed_but_a_slip_is_not_guessed():
    typed = {
        "": None,
        " 0 ": 0,
        "false": False,
        '"7"': "7",
        "by card": "by card",
        "ch_1\n": "ch_1",
        "[1]": [1],
    }
    assert {text: typed_value(text) for text in typed} == typed
    for text in ("True", "None", "NaN", "{a: 1}", "'a'", "a: 1", "9,90", "007", '{"a": 1,}', "\u201ca\u201d"):
        with pytest.raises(ValueError, match="Write JSON"):
            typed_value(text)


def test_cancelling_warns_of_undoing_and_an_undone_job_is_not_retried(admin_client, shop, waiting, capsys):
    url, warning = f"{LIST}{waiting.id}/change/", "Cancelling undoes 2 finished steps of this job"
    assert warning in admin_client.post(url, {"action": "cancel"}).text
    jobs("cancel", waiting.id, "--dry-run")
    assert warning in capsys.readouterr().err
    assert admin_client.get(f"{API}{waiting.id}/").json()["steps_to_undo"] == 2
    admin_client.post(url, {"action": "cancel", "confirmed": "yes"})
    assert re.search("data-every.*It is being undone", page(admin_client, waiting), re.S)
    drain()
    text = page(admin_client, waiting)
    assert "It has been undone" in text
    assert 'value="retry"' not in text
    assert operations.UNDONE in admin_client.post(url, {"action": "retry"}, follow=True).text
    assert operations.UNDONE in admin_client.post(f"{API}{waiting.id}/retry/").json()["detail"]
    with pytest.raises(CommandError, match="have been undone"):
        jobs("retry", waiting.id)
    assert "0 jobs would be" in jobs("retry", waiting.id, "--dry-run")
    Job.objects.exclude(id=waiting.id).delete()
    assert "test.refund has ended, and has been pruned" in page(admin_client, waiting)


def test_a_failed_undo_job_reaches_the_overview_and_names_its_step(admin_client, shop, waiting):
    shop.refund_fails = True
    control.cancel(waiting.id)
    drain()
    refund = Job.objects.get(name="test.refund")
    (trouble,) = panel(None).troubles
    assert trouble.text == "1 undo job failed"
    assert str(refund.id) in admin_client.get(trouble.url).text
    assert found(undoes="any") == found(undoes=str(waiting.id)) == found() - {waiting.id}
    with pytest.raises(BadFilter):
        found(undoes="7")
    assert re.search(f"Its undoing has failed.*{refund.id}/change", page(admin_client, waiting), re.S)
    assert re.search(f"Undoes step 2, charge.*{waiting.id}/change", page(admin_client, refund), re.S)
    undoes = admin_client.get(f"{API}{refund.id}/").json()["undoes"]
    assert undoes == {"job": str(waiting.id), "position": 1, "name": "charge"}


def test_a_stopped_job_says_what_to_do(admin_client, waiting):
    def renamed(order: int) -> None:
        steps.run("hold", int)

    declared(renamed)
    steps.emit("paid:7")
    drain()
    assert now(waiting).needs_operator
    assert re.search(
        "Stopped for an operator.*retry it.*which undoes 2 steps", page(admin_client, waiting), re.S
    )
    (trouble,) = panel(None).troubles
    assert trouble.text == "1 job stopped for an operator"
    assert "stopped for an operator" in admin_client.get(trouble.url).text
