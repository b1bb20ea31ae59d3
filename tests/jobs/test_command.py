import json
from io import StringIO
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command

from jobs.models import Job
from jobs.testing import Clock, drain
from tests.jobs.operating import declare_charge, ended, states

pytestmark = pytest.mark.django_db


def jobs(*arguments):
    out = StringIO()
    call_command("jobs", *map(str, arguments), stdout=out)
    return out.getvalue()


def test_enqueue_prints_an_id_that_show_takes(tmp_path, capsys):
    declare_charge()
    file = tmp_path / "call.json"
    file.write_text('{"cents": 250}\r\n', encoding="utf-8-sig")
    job_id = jobs("enqueue", "test.charge", f"@{file}", "--idempotency-key=k", "--priority=URGENT").strip()
    assert jobs("enqueue", "test.charge", '{"cents": 250}', "--idempotency-key=k").strip() == job_id
    assert "Nothing was added" in capsys.readouterr().err
    assert "No worker is running" in jobs("show", job_id)
    drain()
    shown = json.loads(jobs("show", job_id, "--json"))
    assert (shown["priority"], shown["result"]) == ("urgent", {"charged": 250})


def test_show_tells_the_story_and_lets_no_text_steer_the_terminal():
    (failed,) = ended(declare_charge(), "gone\x1b[2J\x9b")
    story = jobs("show", failed.id)
    assert "Attempt 1 failed" in story
    assert "Traceback (most recent call last)" in story
    assert story.replace("\n", "").isprintable()


def test_list_filters_and_says_how_to_go_on(capsys):
    oldest, _, newest = ended(declare_charge(), "gone", "fine", "gone")
    assert jobs("list", "--state=failed", "--limit=1").splitlines()[1].startswith(str(newest.id))
    assert f"--before {newest.id}" in capsys.readouterr().err
    rest = json.loads(jobs("list", "--state=failed", "--before", newest.id, "--json"))
    assert [job["id"] for job in rest] == [str(oldest.id)]


def test_a_bulk_action_can_be_tried_first_and_reports_progress(monkeypatch, capsys):
    monkeypatch.setattr("seawall.interfaces.commands.history.PROGRESS_EVERY", 0)
    rows = ended(declare_charge(), "gone", "gone", "fine")
    assert jobs("retry", "--name=test.charge", "--dry-run") == "2 jobs would be retried.\n"
    assert states(*rows) == ["failed", "failed", "succeeded"]
    assert jobs("retry", "--name=test.charge") == "2 jobs retried.\n"
    assert "1 job retried so far" in capsys.readouterr().err
    assert json.loads(jobs("cancel", rows[0].id, "--json")) == {"changed": 1, "skipped": 0}
    assert states(*rows) == ["cancelled", "queued", "succeeded"]


def test_cancel_counts_the_follow_ups_that_go_too():
    charge = declare_charge()
    one, two = charge.using(delay="1h").enqueue_many(["a", "b"])
    total = charge.using(after=[one, two]).enqueue()
    mail = charge.using(after=total).enqueue()
    charge.using(after_ended=[one, two]).enqueue()
    said = jobs("cancel", one.id, two.id, "--dry-run")
    assert said == "2 jobs would be cancelled. 2 follow-up jobs would be cancelled too.\n"
    assert json.loads(jobs("cancel", "--name=test.charge", "--dry-run", "--json")) == {"would_change": 5}
    said = jobs("cancel", one.id, total.id)
    assert said == "2 jobs cancelled. 1 follow-up job will be cancelled too.\n"
    drain()
    assert states(two, mail) == ["scheduled", "cancelled"]
    assert jobs("cancel", two.id) == "1 job cancelled.\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cancel"], "either ids, or filters"),
        (["cancel", "--state=queued", "--name="], "`name` is empty"),
        (["cancel", "--state=succeeded"], "Only waiting"),
        (["cancel", uuid4()], "1 job not found"),
        (["show", uuid4()], "There is no job"),
        (["show", "17"], "not a job's id"),
        (["list", "--limit=0"], "from 1 to"),
        (["enqueue", "test.charge", "{cents: 1}"], "not JSON"),
        (["enqueue", "test.charge", "@missing.json"], "No such file"),
        (["enqueue", "test.other"], "The jobs are"),
        (["prune", "--keep=soon"], "not a duration"),
    ],
)
def test_what_cannot_be_done_fails_with_its_cause_and_changes_nothing(arguments, message):
    declare_charge().enqueue()
    with pytest.raises(CommandError, match=message):
        jobs(*arguments)
    assert Job.objects.get().state == "queued"


def test_queues_are_paused_resumed_and_listed(capsys):
    declare_charge().enqueue()
    assert jobs("pause", "Default") == "The queue default is paused.\n"
    assert jobs("queues").splitlines()[1].split()[:5] == ["default", "paused", "0", "0", "1"]
    assert jobs("resume", "default") == "The queue default is resumed.\n"
    assert jobs("resume", "default") == "The queue default was not paused.\n"
    jobs("pause", "defualt")
    assert "No job is declared for defualt" in capsys.readouterr().err


def test_prune_says_how_many_it_deleted():
    ended(declare_charge(), "fine", "gone")
    Clock().advance("8d")
    assert jobs("prune") == "1 job deleted.\n"
