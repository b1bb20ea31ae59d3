import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from outbound import AttemptTimeout, ConnectionFailed, session
from outbound.models import Steering
from outbound.operating import operator_overrides
from outbound.testing import Reply
from seawall.models import AuditRecord
from tests.outbound.test_breaker import SETUP, status
from tests.support.peer import Peer
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True)


def command(*arguments):
    output = StringIO()
    call_command(*arguments, "--json", stdout=output)
    return json.loads(output.getvalue())


@pytest.fixture(params=["command", "rest"])
def steer(request, admin_client):
    def by_rest(verb, name=None):
        if verb == "list":
            return admin_client.get("/api/v1/upstreams/").json()["results"]
        return admin_client.post(f"/api/v1/upstreams/{name}/{verb}/").json()

    return by_rest if request.param == "rest" else lambda *arguments: command("upstreams", *arguments)


def test_an_operator_sees_opens_observes_and_resets_a_circuit(redis, upstream, configure, steer):
    configure(retry=False, breaker={"minimum_calls": 3, "open_for": 60}, headers={"X-Api-Key": "hunter2"})
    upstream.script("/", Reply(500))
    status(), status("/fine")
    eventually(
        lambda: [(it["circuit"], it["calls"], it["failures"]) for it in steer("list")] == [("closed", 2, 1)]
    )
    assert "hunter2" not in str(steer("list"))
    status()
    eventually(lambda: steer("list")[0]["circuit"] == "open")
    assert steer("observe", "api")["mode"] == "observe-only"
    eventually(lambda: status() == 500)
    assert steer("open", "api")["mode"] == "forced-open"
    eventually(lambda: status("/fine") == "open")
    assert steer("reset", "api")["circuit"] == "closed"
    eventually(lambda: status("/fine") == 404)
    assert [it.action for it in AuditRecord.objects.all()] == [
        f"upstreams.{it}" for it in ("reset", "open", "observe")
    ]


def test_steering_works_without_redis(own_redis, upstream, configure, monkeypatch):
    monkeypatch.setattr(operator_overrides, "READ_EVERY_WITHOUT_REDIS", 0.05)
    configure(retry=False, breaker={"minimum_calls": 1, "open_for": 60})
    own_redis.kill()
    upstream.script("/", Reply(500), Reply(200))
    assert [status(), status(), command("upstreams", "list")[0]["circuit"]] == [500, "open", "unknown"]
    command("upstreams", "reset", "api")
    eventually(lambda: status() == 200)
    command("upstreams", "open", "api")
    eventually(lambda: status() == "open")


def test_a_command_steers_running_processes_and_those_that_start_later(site, upstream):
    site.configure(f'[upstreams.api]\nurl = "{upstream.url}"\nretry = false\nallow_faults = true')
    settings = {"upstreams": {"api": {"url": upstream.url, "retry": False, "allow_faults": True}}}

    def peer():
        return Peer(site.redis.url, settings, database_url=site.database_url, apps=["outbound"]).send(SETUP)

    with peer() as running:
        running.answer()
        assert running.ask("status()") == 404
        site.run("faults", "set", "api", "--latency", "1ms..2ms", "--status", "503", "--for", "5m")
        eventually(lambda: running.ask("status()") == 503)
        site.run("upstreams", "open", "api")
        eventually(lambda: running.ask("status()") == "open")
    site.redis.client().flushall()
    with peer() as later:
        later.answer()
        later.ask("from outbound.operating import operator_overrides as it; it.FIRST_READ_WITHIN = 10")
        assert later.ask("status()") == "open"


def test_an_unknown_upstream_and_a_stranger_are_refused(client, admin_client):
    with pytest.raises(CommandError, match="The known ones are api"):
        command("upstreams", "open", "apy")
    assert admin_client.post("/api/v1/upstreams/apy/open/").status_code == 404
    assert client.post("/api/v1/upstreams/api/open/").status_code == 401
    assert not Steering.objects.exists()


def test_a_circuit_that_no_stage_consults_is_off_and_cannot_be_opened(configure, admin_client):
    configure(pipeline=["retry"])
    with pytest.raises(CommandError, match="no breaker stage"):
        command("upstreams", "open", "api")
    assert admin_client.post("/api/v1/upstreams/api/open/").status_code == 400
    assert command("upstreams", "list")[0]["circuit"] == "off"


@pytest.fixture
def inject(redis, configure, monkeypatch):
    monkeypatch.setattr(operator_overrides, "FIRST_READ_WITHIN", 10)  # A busy machine may need longer.

    def inject(*options, **policy):
        configure(allow_faults=True, **policy)
        return command("faults", "set", "api", *options)

    return inject


def test_a_fault_is_refused_and_ignored_unless_the_configuration_allows_it(inject, configure):
    inject("--status", "503")
    configure()
    with pytest.raises(CommandError, match="allow_faults = true"):
        command("faults", "set", "api", "--status", "503")
    assert (status(), command("faults", "list")) == (404, [])


def test_an_injected_status_meets_the_real_retries_and_breaker(inject, upstream):
    inject("--status", "503", breaker={"minimum_calls": 6})
    assert [status(), status(), upstream.calls()] == [503, "open", []]


@pytest.mark.parametrize(
    ("options", "error", "real_calls"),
    [
        (["--latency", "11s..15s"], AttemptTimeout, 0),
        (["--reset"], ConnectionFailed, 0),
        (["--slow-body", "1m"], AttemptTimeout, 1),
    ],
)
def test_other_faults_end_as_the_real_thing_would(inject, upstream, options, error, real_calls):
    inject(*options, attempt_timeout=0.5)
    with pytest.raises(error) as raised:
        session("api").post("/")
    assert (raised.value.may_have_reached, len(upstream.calls())) == (True, real_calls)


def test_a_fault_hits_its_share_of_attempts_until_it_is_cleared(inject):
    shown = inject("--status", "503", "--rate", "30%", retry=False, breaker=False)
    assert shown["fault"] == "status 503 on 30% of attempts"
    assert 30 < [status() for _ in range(300)].count(503) < 160
    assert command("faults", "clear") == {"cleared": ["api"]}
    eventually(lambda: {status() for _ in range(50)} == {404})


def test_a_rare_fault_is_not_shown_as_none(inject):
    assert inject("--reset", "--rate", "0.004")["fault"] == "reset on 0.4% of attempts"


def test_a_fault_ends_by_itself(inject):
    inject("--status", "503", "--for", "1s", retry=False, breaker=False)
    assert status() == 503
    eventually(lambda: status() == 404)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "choose at least one"),
        (["--latency", "15s..11s"], "runs backwards"),
        (["--latency", "100..500ms"], "give both ends their unit"),
        (["--latency", "slow"], "not a duration"),
        (["--status", "503", "--rate", "30"], "write 30%"),
        (["--status", "503", "--rate", "0,3"], "such as 0.3 or 30%"),
        (["--status", "503", "--reset"], "no status"),
        (["--reset", "--for", "2d"], "24 hours at most"),
    ],
)
def test_a_senseless_fault_is_refused_with_the_reason(inject, options, message):
    with pytest.raises(CommandError, match=message):
        inject(*options)
