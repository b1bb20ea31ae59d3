import json
from datetime import date

import pytest

from jobs.definition.registry import registry
from jobs.models import Job, Schedule, State
from jobs.schedules import operations
from jobs.schedules.declaring import declare
from jobs.schedules.errors import BadSchedule, ScheduleConflict
from jobs.schedules.firing import fire, fire_due
from seawall.testing import recording
from tests.jobs.scheduling import audit, clock, scheduled  # noqa: F401

pytestmark = pytest.mark.usefixtures("clock")
# ruff: noqa: F811


def create(name="nightly", **fields):
    return operations.create(
        name, actor="ann", **{"job": "test.invoice", "arguments": {"customer": 7}} | fields
    )


def end_jobs():
    Job.objects.update(state=State.SUCCEEDED)


def next_run(name="nightly"):
    return f"{operations.get(name).next_run_at:%d %H:%M}"


def test_one_job_has_several_schedules_with_their_own_arguments(clock):
    create("first", cron="@hourly", arguments={"customer": 1, "since": "2030-01-31"})
    create("second", every="1h", arguments={"customer": 2})
    assert fire_due() == 0
    clock.move(hours=1)
    assert [fire_due(), fire_due()] == [2, 0]
    calls = [registry[row.name].arguments.decode(row.arguments).args for row in Job.objects.order_by("id")]
    assert calls == [(1, date(2030, 1, 31), ""), (2, None, "")]


def test_of_two_beats_that_read_the_same_tick_one_fires_it(clock):
    create(every="1h")
    clock.move(hours=1)
    reads = [operations.get("nightly"), operations.get("nightly")]
    assert [fire(read, clock.now) for read in reads] == [True, False]
    assert Job.objects.get().id == operations.get("nightly").last_job_id


def test_a_beat_obeys_a_pause_that_came_after_it_read_the_row(clock):
    read = create(every="1h")
    clock.move(hours=1)
    operations.pause("nightly", actor="ann")
    assert not fire(read, clock.now)


@pytest.mark.parametrize(
    ("misfire", "late", "jobs"),
    [("skip", 31, 0), ("Skip", 30, 1), (None, 600, 1), ("run once", 600, 1), (3, 600, 3), ("50", 600, 5)],
)
def test_five_missed_ticks_give_what_the_misfire_policy_says(
    clock, misfire, late, jobs, django_capture_on_commit_callbacks
):
    create(cron="@hourly", misfire=misfire)
    clock.move(hours=4, minutes=50, seconds=late)
    with recording() as seen, django_capture_on_commit_callbacks(execute=True):
        assert [fire_due(), fire_due()] == [jobs, 0]
    assert [fields["runs"] for name, fields in seen if name == "jobs.schedule_missed"] == [jobs]
    assert (Job.objects.count(), next_run()) == (jobs, "01 06:00")


def test_an_excluded_tick_is_not_caught_up(clock):
    create(cron="@daily", misfire=10, exclude=["2030-01-03..2030-01-04"])
    clock.move(days=5)
    assert fire_due() == 3


@pytest.mark.parametrize(("overlap", "second"), [("skip", 0), ("allow", 1), (None, 1)])
def test_a_tick_that_comes_before_the_last_job_has_ended(clock, overlap, second):
    create(every="1h", overlap=overlap)
    clock.move(hours=1)
    assert fire_due() == 1
    clock.move(hours=1)
    assert fire_due() == second
    end_jobs()
    assert fire_due() == 0
    clock.move(hours=1)
    assert fire_due() == 1


def test_without_overlap_missed_ticks_are_caught_up_one_after_another(clock):
    create(every="1h", misfire=3, overlap="skip")
    clock.move(hours=9)
    for _ in range(3):
        assert [fire_due(), fire_due()] == [1, 0]
        end_jobs()
    assert fire_due() == 0


def test_running_now_works_while_paused_moves_no_tick_and_respects_overlap():
    create(cron="@daily", overlap="skip", paused=True)
    assert operations.run("nightly", actor="ann") == Job.objects.get()
    with pytest.raises(ScheduleConflict, match="has not ended"):
        operations.run("nightly", actor="ann")
    assert next_run() == "02 00:00"


def test_the_ticks_of_a_pause_are_not_made_up_for_and_an_interval_stays_in_step(clock):
    create(every="1h", misfire=10)
    for _ in range(2):
        operations.pause("nightly", actor="bob")
    clock.move(hours=5, minutes=20)
    assert fire_due() == 0
    operations.resume("nightly", actor="bob")
    assert (fire_due(), next_run()) == (0, "01 06:10")
    assert audit() == [
        "ann: schedules.create nightly",
        *(f"bob: schedules.{v} nightly" for v in ("pause", "resume")),
    ]


def test_a_change_moves_the_next_run_only_if_it_changes_the_ticks(clock):
    create(every="1h")
    clock.move(minutes=70)
    operations.update("nightly", actor="ann", arguments={"customer": 8}, every=3600, exclude="2030-05-01")
    assert next_run() == "01 01:10"
    operations.update("nightly", actor="ann", exclude="2030-01-01")
    assert next_run() == "02 00:10"
    changed = operations.update(
        "nightly", actor="ann", cron="0 12 * * *", timezone="Asia/Tokyo", exclude=None
    )
    assert (next_run(), changed.every, changed.arguments) == ("01 03:00", None, {"customer": 8})


def test_a_schedule_finishes_after_its_last_tick(clock):
    create(cron="0 0 0 2 1 ? 2030")
    clock.move(days=400)
    assert [fire_due(), fire_due()] == [1, 0]
    assert operations.get("nightly").state == "finished"
    assert operations.preview(operations.get("nightly")) == []


@pytest.mark.parametrize(
    ("fields", "field", "why"),
    [
        ({"job": "test.invoise"}, "job", "Did you mean test.invoice?"),
        ({"arguments": {}}, "arguments", "`customer` is required"),
        ({"arguments": {"customer": "many"}}, "arguments", "`customer` does not fit"),
        ({"arguments": {"customer": 1, "client": 1}}, "arguments", "`client` is not one"),
        ({"arguments": [7]}, "arguments", "by name"),
        ({"cron": ""}, "cron", "Give `cron` or `every`"),
        ({"every": 5}, "every", "not both"),
        ({"cron": "0 0 0 1 1 ? 2029"}, "cron", "never run"),
        ({"timzone": "UTC"}, "timzone", "has no"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(fields, field, why):
    create(cron="@hourly")
    before = list(Schedule.objects.values())
    fields = {"cron": "@daily"} | fields
    for attempt in (
        lambda: create("other", **fields),
        lambda: operations.update("nightly", actor="ann", **fields),
    ):
        with pytest.raises(BadSchedule) as caught:
            attempt()
        assert (caught.value.field, why in str(caught.value)) == (field, True)
    assert (list(Schedule.objects.values()), len(audit())) == (before, 1)


def test_names_and_their_number_are_limited(monkeypatch):
    scheduled(every=5)
    create(every=5)
    for name in ("nightly", "test.report"):
        with pytest.raises(ScheduleConflict, match="exists already"):
            create(name, every=5)
    monkeypatch.setattr(operations, "MAX_SCHEDULES", 1)
    with pytest.raises(ScheduleConflict, match="the limit"):
        create("other", every=5)


class TestBroken:
    @pytest.mark.parametrize(
        ("damage", "why"),
        [
            ({"timezone": "Gone/Away"}, "Gone/Away"),
            ({"cron": "0 0"}, "five fields"),
            ({"job_name": "test.gone"}, "no job named test.gone"),
            ({"stored_arguments": json.dumps({"v": 1, "arguments": {"client": 7}})}, "`customer`"),
        ],
    )
    def test_it_is_reported_once_stops_no_other_and_can_be_mended(self, clock, damage, why):
        for name in ("broken", "nightly"):
            create(name, cron="@daily")
        Schedule.objects.filter(name="broken").update(**damage)
        clock.move(days=1)
        with recording() as seen:
            assert [fire_due(), fire_due()] == [1, 0]
        assert [name for name, _ in seen] == ["jobs.schedule_broken"]
        assert why in Schedule.objects.in_state("broken").get().error

        sound = {"job": "test.invoice", "arguments": {"customer": 7}, "cron": "@daily", "timezone": "UTC"}
        assert operations.update("broken", actor="ann", **sound).state == "active"

    def test_ticks_that_meet_a_full_backlog_stay_due(self, clock, settings):
        settings.SEAWALL = {"jobs": {"max_backlog": 2}}
        create(every="1h", misfire=10)
        clock.move(hours=3)
        assert [fire_due(), fire_due()] == [2, 0]
        assert "max_backlog" in operations.get("nightly").error
        end_jobs()
        assert fire_due(broken_too=False) == 0
        assert (fire_due(), operations.get("nightly").state) == (1, "active")

    def test_a_job_that_this_beat_does_not_know_is_left_to_another(self, clock):
        create(every="1h")
        definition = registry.pop("test.invoice")
        clock.move(hours=1)
        assert (fire_due(), operations.get("nightly").state) == (0, "active")
        registry["test.invoice"] = definition
        assert fire_due() == 1


class TestDeclared:
    def test_a_restart_keeps_the_next_run_unless_the_code_changed(self, clock):
        scheduled(every="1h")
        declare(replace=True)
        clock.move(days=3)
        declare(replace=True)
        assert next_run("test.report") == "01 01:10"
        scheduled(cron="0 2 * * *", timezone="Asia/Tokyo")
        declare(replace=False)
        assert operations.get("test.report").every == 3600
        declare(replace=True)
        assert next_run("test.report") == "04 17:00"

    def test_the_decorators_options_reach_the_row(self):
        scheduled(cron="@daily", misfire=3, overlap="skip", exclude=[date(2030, 1, 2)])
        declare(replace=True)
        row = operations.get("test.report")
        assert (row.timing.misfire, row.overlap, next_run("test.report")) == (3, "skip", "03 00:00")

    def test_a_renamed_job_keeps_its_schedules(self, clock):
        scheduled(every="1h")
        declare(replace=True)
        operations.pause("test.report", actor="ann")
        create(every="1h", job="test.report", arguments={})
        del registry["test.report"]
        scheduled("test.summary", aliases=["test.report"], every="1h")
        declare(replace=True)
        clock.move(hours=1)
        assert (fire_due(), Job.objects.get().name) == (1, "test.summary")
        assert Schedule.objects.get(declared=True, paused=True).name == "test.summary"

    def test_it_can_be_run_but_not_changed_or_deleted(self):
        scheduled(every="1h")
        declare(replace=True)
        assert operations.run("test.report", actor="ann").name == "test.report"
        for operation in (operations.update, operations.delete):
            with pytest.raises(ScheduleConflict, match="declared in code"):
                operation("test.report", actor="ann")

    def test_a_pause_outlives_a_deploy_and_its_rollback(self, clock):
        scheduled(every="1h")
        declare(replace=True)
        operations.pause("test.report", actor="ann")
        del registry["test.report"]
        declare(replace=True)
        scheduled(every="2h")
        declare(replace=True)
        clock.move(days=1)
        assert (fire_due(), operations.get("test.report").every) == (0, 7200)

    def test_one_that_left_the_code_is_deleted_and_operators_own_stay(self):
        scheduled(every="1h")
        create(every="1h")
        declare(replace=True)
        del registry["test.report"]
        declare(replace=True)
        assert Schedule.objects.get().name == "nightly"

    def test_one_that_an_old_beat_put_back_is_not_fired_by_new_code(self, clock):
        scheduled(every="1h")
        declare(replace=False)
        scheduled()
        clock.move(hours=2)
        assert fire_due() == 0
        assert "no longer declares" in operations.get("test.report").error
        operations.delete("test.report", actor="ann")
        assert not Schedule.objects.exists()

    def test_it_does_not_overwrite_an_operators_schedule_of_its_name(self):
        create("test.report", every="1h")
        scheduled(every="2h")
        with recording() as seen:
            declare(replace=True)
        assert [name for name, _ in seen] == ["jobs.schedule_shadowed"]
        assert operations.get("test.report").job_name == "test.invoice"
