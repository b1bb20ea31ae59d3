import asyncio
import threading
from dataclasses import dataclass

import pytest
from health_check import HealthCheck
from health_check.exceptions import ServiceUnavailable, ServiceWarning

from health import check, probes
from health.checks import critical_names_exist
from health.runner import runner
from seawall import cancellation
from seawall.errors import ConfigError
from seawall.health_checks import CheckFailed, registered
from seawall.testing import recording
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def no_checks():
    before = dict(registered)
    registered.clear()
    runner.reset()
    yield
    registered.clear()
    registered.update(before)
    runner.reset()


def run():
    return {one.name: (one.status, one.detail) for one in runner().run(registered.values())}


def fails():
    raise OSError("no\nroute")


async def fails_later():
    await asyncio.sleep(0)
    fails()


@dataclass
class Disk(HealthCheck):
    error: type = ServiceUnavailable

    async def run(self):
        raise self.error("full")


@pytest.mark.parametrize(
    ("target", "critical", "expected"),
    [
        (lambda: None, True, ("Healthy", "")),
        (fails, True, ("Unhealthy", "OSError: no route")),
        (fails, False, ("Degraded", "OSError: no route")),
        (fails_later, True, ("Unhealthy", "OSError: no route")),
        (lambda: False, True, ("Unhealthy", "The check returned False.")),
        (Disk, True, ("Unhealthy", "full")),
        (Disk(ServiceWarning), True, ("Degraded", "full")),
    ],
)
def test_a_check_is_judged_by_what_it_raises_and_whether_it_is_critical(target, critical, expected):
    assert check("it", critical=critical)(target) is target
    assert run() == {"it": expected}


def test_the_configuration_can_make_a_check_critical(settings):
    check("search", critical=False)(fails)
    settings.SEAWALL = {"health": {"critical": ["search", "serch"]}}
    assert run()["search"][0] == "Unhealthy"
    assert [error.msg for error in critical_names_exist()] == [
        "health.critical names serch, which is no health check."
    ]


def test_checks_run_side_by_side():
    meeting = threading.Barrier(3)
    for name in "abc":
        check(name, timeout=15)(lambda: meeting.wait(10) + 1)
    assert set(run().values()) == {("Healthy", "")}


def test_a_hung_check_has_one_run_however_often_it_is_asked_and_recovers_by_itself():
    runs, released = [], threading.Event()

    @check("hung", timeout="200ms")
    def hung():
        runs.append(1)
        released.wait(30)

    asked = [runner().start(registered["hung"]) for _ in range(1000)]
    assert {future.result(10).detail for future in asked} == {"No answer within 0.2 s."}
    assert runner().start(registered["hung"]).done()
    assert eventually(lambda: runs) == [1]
    released.set()
    eventually(lambda: run() == {"hung": ("Healthy", "")})


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_the_timeout_stops_a_check_that_can_be_stopped(kind):
    stopped = threading.Event()

    def waits():
        try:
            cancellation.sleep(30)
        finally:
            stopped.set()

    async def awaits():
        try:
            await asyncio.sleep(30)
        finally:
            stopped.set()

    check("slow", timeout=0.1)(waits if kind == "sync" else awaits)
    assert run() == {"slow": ("Unhealthy", "No answer within 0.1 s.")}
    assert stopped.wait(10)


def test_an_instant_check_shows_in_the_very_next_probe_whatever_the_others_are_doing():
    draining, released = threading.Event(), threading.Event()
    check("slow", timeout=30)(lambda: released.wait(30))
    check("draining", instant=True)(lambda: not draining.is_set())
    before = probes.ask("ready")
    assert not before.done()
    draining.set()
    assert probes.ask("ready").result(0).status == 503
    released.set()
    assert before.result(10).status == 200


def test_probes_skip_a_check_that_is_good_for_a_while_but_never_one_that_failed():
    outcomes = [False, True, False, False]
    check("costly", good_for="1h")(lambda: outcomes.pop(0))
    assert [probes.ask("ready").result(10).status for _ in range(4)] == [503, 200, 200, 200]
    assert run()["costly"][0] == "Unhealthy"
    assert probes.ask("ready").result(10).status == 503
    assert outcomes == []


def test_only_a_change_is_logged():
    outcomes = iter([True, True, False, False, False, True, True])
    check("flapping")(lambda: next(outcomes))
    with recording() as seen:
        for _ in range(7):
            run()
    assert [name for name, _ in seen if name.startswith("health.")] == ["health.failing", "health.recovered"]


@pytest.mark.parametrize(("pause", "logged"), [(0, ["late by 1 s", "refused"]), (3600, ["late by 1 s"])])
def test_a_new_cause_is_a_change_but_cannot_flood_the_log(monkeypatch, pause, logged):
    monkeypatch.setattr("health.runner.NEW_CAUSE_EVERY", pause)
    causes = ["late by 1 s", "late by 20 s", "refused", "refused"]

    @check("search")
    def search():
        raise CheckFailed(causes.pop(0))

    with recording() as seen:
        while causes:
            run()
    assert [fields["detail"] for name, fields in seen if name == "health.failing"] == logged


@pytest.mark.parametrize("slash", ["", "/"])
def test_the_urls_serve_a_stock_server_and_each_probe_runs_the_checks_with_its_tag(client, slash):
    check("a", tags=["ready"])(fails)
    check("b", tags="Startup", critical=False)(fails)
    responses = [client.get(f"/health/{probe}{slash}") for probe in ("live", "startup", "ready")]
    assert [(one.status_code, one.text, one["Cache-Control"]) for one in responses] == [
        (200, "Healthy", "no-store"),
        (200, "Degraded", "no-store"),
        (503, "Unhealthy", "no-store"),
    ]


def test_a_wrong_declaration_names_its_cause():
    check("taken")(fails)
    with pytest.raises(ConfigError, match="Two health checks are named taken"):
        check("taken")(fails_later)
    with pytest.raises(ConfigError, match="needs a name"):
        check(fails)
    with pytest.raises(ConfigError, match="more than zero"):
        check("instant", timeout=0)
    with pytest.raises(ConfigError, match="must be a plain function"):
        check("awaited", instant=True)(fails_later)
