"""The REST API, the command and the admin. What an operation does is tested once, elsewhere."""

import json
from io import StringIO

import pytest
from django.contrib.auth.models import Permission
from django.core.management import CommandError, call_command
from django.urls import include, path, reverse

from jobs.api.schedules import router_urls
from jobs.models import Job, Schedule
from jobs.schedules import operations
from jobs.schedules.declaring import declare
from tests.jobs.scheduling import audit, clock, scheduled  # noqa: F401

NIGHTLY = {"name": "nightly", "job": "test.invoice", "arguments": {"customer": 7}, "cron": "0 2 * * *"}
PARIS_RUNS = ["2030-01-01T02:00:00+01:00", "2030-01-02T02:00:00+01:00"]


@pytest.fixture(autouse=True)
def _one_declared(clock):  # noqa: F811
    scheduled(every="90m")
    declare(replace=True)


@pytest.fixture
def nightly():
    return operations.create(**NIGHTLY, actor="ann")


@pytest.fixture
def viewer(client, django_user_model):
    user = django_user_model.objects.create_user("viewer", is_staff=True)
    user.user_permissions.add(Permission.objects.get(codename="view_schedule"))
    client.force_login(user)
    return client


urlpatterns = [path("api/v1/", include(router_urls))]


@pytest.mark.urls(__name__)
class TestRest:
    @pytest.fixture
    def api(self, admin_client):
        def call(method, path="", body=None):
            text = body if isinstance(body, str) else json.dumps(body or {})
            return admin_client.generic(method, f"/api/v1/schedules/{path}", text, "application/json")

        return call

    def test_a_schedule_from_creation_to_deletion(self, api):
        created = api("POST", body=NIGHTLY | {"timezone": "europe/paris", "misfire": 3})
        assert (created.status_code, created["Location"]) == (201, "/api/v1/schedules/nightly/")
        assert created.json() == NIGHTLY | {
            "state": "active",
            "declared": False,
            "every": None,
            "timezone": "Europe/Paris",
            "misfire": 3,
            "overlap": "allow",
            "exclude": [],
            "next_run_at": "2030-01-01T01:00:00Z",
            "last_run_at": None,
            "last_job_id": None,
            "error": "",
        }
        assert api("GET", "nightly/preview/?count=2").json() == {"next_runs": PARIS_RUNS}
        changed = api("PATCH", "nightly/", {"every": "5m"}).json()
        assert (changed["cron"], changed["every"], changed["misfire"]) == (None, 300, 3)
        assert api("POST", "nightly/pause/").json()["next_run_at"] is None
        assert api("POST", "nightly/resume/").json()["state"] == "active"
        assert api("POST", "nightly/run/").json() == {"job_id": str(Job.objects.get().id)}
        assert [api("DELETE", "nightly/").status_code for _ in range(2)] == [204, 404]
        verbs = ["create", "update", "pause", "resume", "run", "delete"]
        assert audit() == [f"admin: schedules.{verb} nightly" for verb in verbs]

    def test_a_preview_needs_no_schedule(self, api):
        body = {"cron": "0 2 * * *", "timezone": "Europe/Paris", "count": 2}
        assert api("POST", "-/preview/", body).json() == {"next_runs": PARIS_RUNS}

    def test_filters(self, api, nightly):
        operations.pause("nightly", actor="ann")
        for query, names in {
            "": ["nightly", "test.report"],
            "state=Paused": ["nightly"],
            "state=active": ["test.report"],
            "state=finished": [],
            "declared=false": ["nightly"],
            "declared=True": ["test.report"],
            "job=test.report": ["test.report"],
            "search=INVOICE": ["nightly"],
        }.items():
            assert [row["name"] for row in api("GET", f"?{query}").json()["results"]] == names
        for query in ("state=asleep", "job=%00", "declared=perhaps"):
            assert api("GET", f"?{query}").status_code == 400

    def test_a_bulk_action_says_what_it_refused(self, api, nightly):
        tally = api("POST", "-/delete/", {"names": ["test.report", "nightly", "gone"]}).json()
        assert (tally["done"], list(tally["refused"])) == (["nightly"], ["gone", "test.report"])

    def test_conflicts(self, api, nightly):
        for answer in (
            api("POST", body=NIGHTLY),
            api("PATCH", "test.report/"),
            api("DELETE", "test.report/"),
        ):
            assert (answer.status_code, answer.json()["code"]) == (409, "conflict")

    def test_no_value_in_any_field_is_a_server_error(self, api):
        bad = ["\0", 10**400, -1e308, True, [[]], {"\0": 1}, ["9999-12-31"], "x" * 5000]
        for field in [*NIGHTLY, "every", "timezone", "misfire", "overlap", "exclude", "timzone"]:
            for value in bad:
                answer = api("POST", body=NIGHTLY | {"cron": None, "every": 5} | {field: value})
                blamed = [name.partition(".")[0] for name in answer.json()["errors"]]
                assert (answer.status_code, blamed) == (400, [field]), value
        for text in ("[" * 100_000, "[]", "null", '{"every": NaN}', '{"\\ud800": 1}', '{"job": "\\ud800"}'):
            assert api("POST", body=text).status_code == 400
        assert api("GET", "%00/").json()["code"] == "not_found"
        assert api("GET", f"test.report/preview/?count={10**30}").status_code == 400

    def test_it_does_not_depend_on_the_hosts_settings(self, api, settings):
        settings.REST_FRAMEWORK = settings.REST_FRAMEWORK | {"DATETIME_FORMAT": "%H", "PAGE_SIZE": 1}
        assert api("GET", "test.report/").json()["next_run_at"] == "2030-01-01T01:40:00Z"

    def test_it_is_for_operators(self, viewer):
        assert viewer.get("/api/v1/schedules/").status_code == 403
        assert viewer.post("/api/v1/schedules/test.report/run/").status_code == 403


def command(*words, out=None):
    call_command("schedules", *words, stdout=(out := out or StringIO()))
    return json.loads(out.getvalue()) if "--json" in words else out.getvalue()


class TestCommand:
    def test_a_schedule_from_creation_to_deletion(self):
        call = ["--job", "test.invoice", "--arguments", '\ufeff{"customer": 7}\r\n']
        command("create", "nightly", *call, "--cron", "0 2 * * *", "--timezone", "Europe/Paris", "--paused")
        assert command("preview", "nightly", "--count", "2", "--json") == {"next_runs": PARIS_RUNS}
        command("update", "nightly", "--exclude", "2030-01-01", "--exclude", "2030-01-02", "--timezone", "")
        assert command("preview", "nightly", "--count", "1") == "Thu 2030-01-03 02:00:00+00:00\n"
        assert command("show", "nightly", "--json")["arguments"] == {"customer": 7}
        assert [row["name"] for row in command("list", "--state", "paused", "--json")] == ["nightly"]
        assert "every 1h30m" in command("list")
        assert command("resume", "--all", "--json")["done"] == ["nightly", "test.report"]
        assert command("run", "--declared", "yes", "--json")["done"] == [Job.objects.get().name]
        command("pause", "nightly")
        command("delete", "--job", "test.invoice")
        verbs = [line.split()[-2].removeprefix("schedules.") for line in audit()]
        assert verbs == ["create", "update", "resume", "run", "pause", "delete"]

    def test_it_fails_if_one_is_refused_and_says_what_was_done(self, nightly):
        with pytest.raises(CommandError, match="declared in code"):
            command("delete", "--all", out=(out := StringIO()))
        assert "nightly" in out.getvalue()

    @pytest.mark.parametrize(
        ("words", "why"),
        [
            (["pause"], "either names"),
            (["delete", "nightly", "--job", "test.report"], "either names"),
            (["update", "nightly"], "something to change"),
            (["update", "nightly", "--arguments", "{customer: 7}"], "not JSON"),
            (["preview", "--cron", "0 0 9 ? * 2"], "differs between cron dialects"),
            (["preview", "nightly", "--count", "0"], "from 1 to 100"),
            (["show", "daily"], "No schedule is named"),
        ],
    )
    def test_a_mistake_is_named(self, nightly, words, why):
        with pytest.raises(CommandError, match=why):
            command(*words)


def page(view, *args):
    return reverse(f"admin:seawall_jobs_schedule_{view}", args=args)


FORM = NIGHTLY | {
    "arguments": '{"customer": 7, "note": "<b>"}',
    "overlap": "skip",
    "timezone": "Europe/Paris",
}


class TestAdmin:
    def test_a_preview_needs_neither_a_name_nor_a_job(self, admin_client):
        unnamed = FORM | {"name": "", "job": ""}
        assert PARIS_RUNS[1] in admin_client.post(page("add"), unnamed | {"_preview": "1"}).text
        assert "This field is required." in admin_client.post(page("add"), unnamed).text

    def test_a_schedule_from_creation_to_deletion(self, admin_client):
        assert PARIS_RUNS[1] in admin_client.post(page("add"), FORM | {"_preview": "1"}).text
        assert not audit()
        added = admin_client.post(page("add"), FORM | {"paused": "on", "_continue": "1"}, follow=True)
        assert PARIS_RUNS[1] in added.text
        assert '"<b>"' not in added.text

        pk = operations.get("nightly").pk
        edit = added.context["adminform"].form.initial | {"exclude": "2030-01-02\r\n2030-01-01\r\n"}
        admin_client.post(page("change", pk), edit)
        changed = operations.get("nightly")
        assert (changed.paused, changed.next_run_at.day, changed.arguments["note"]) == (True, 3, "<b>")
        for action in ("resume", "run", "pause"):
            admin_client.post(page("changelist"), {"action": action, "_selected_action": pk})
        assert str(Job.objects.get().id) in admin_client.get(page("changelist") + "?state=paused").text
        admin_client.post(page("delete", pk), {"post": "yes"})
        verbs = ["create", "update", "resume", "run", "pause", "delete"]
        assert audit() == [f"admin: schedules.{verb} nightly" for verb in verbs]

    @pytest.mark.parametrize(
        "mistake", [{"cron": "0 0 9 ? * 2"}, {"arguments": "{"}, {"name": "test.report"}, {"name": "a b"}]
    )
    def test_a_mistake_is_shown_at_its_field(self, admin_client, mistake):
        form = admin_client.post(page("add"), FORM | mistake).context["adminform"].form
        assert list(form.errors) == list(mistake)

    def test_a_declared_one_can_be_paused_but_not_changed_or_deleted(self, admin_client, nightly):
        pk = operations.get("test.report").pk
        text = admin_client.get(page("change", pk)).text
        assert ('value="pause"' in text, 'name="_save"' in text) == (True, False)
        for view in ("change", "delete"):
            assert admin_client.post(page(view, pk), FORM | {"post": "yes"}).status_code == 403
        both = {"action": "delete_selected", "_selected_action": [pk, nightly.pk], "post": "yes"}
        assert "not deleted: test.report" in admin_client.post(page("changelist"), both, follow=True).text
        assert Schedule.objects.get().name == "test.report"

    def test_a_broken_one_has_a_page(self, admin_client, nightly):
        Schedule.objects.update(timezone="Gone/Away", job_name="test.gone")
        assert "cannot be worked out" in admin_client.get(page("change", nightly.pk)).text

    def test_who_may_only_view_changes_nothing(self, viewer, nightly):
        assert "Run now" not in viewer.get(page("change", nightly.pk)).text
        for url in (page("add"), page("change", nightly.pk), page("delete", nightly.pk)):
            assert viewer.post(url, FORM).status_code == 403
        for action in ("pause", "run", "delete_selected"):
            viewer.post(page("changelist"), {"action": action, "_selected_action": nightly.pk, "post": "yes"})
        assert audit() == ["ann: schedules.create nightly"]
