"""Leases on SQLite in this process, and on PostgreSQL between `seawall services` processes."""

import json
import time
import uuid
from datetime import timedelta
from itertools import groupby

import psycopg
import pytest
from django.core.management import CommandError, call_command
from django.db import transaction
from django.utils import timezone

from project.launcher import roles
from seawall import Channel, cancellation, service
from seawall.health_checks import CheckFailed
from seawall.lifecycle.health import services_are_healthy
from seawall.models import ServiceLease
from seawall.processes import presence
from seawall.services.heartbeat import Heartbeat
from seawall.testing import recording
from tests.support.servers import CHECKOUT
from tests.support.waiting import eventually


@pytest.fixture
def copies(settings, transactional_db):
    """Declares a singleton loop, and lists each of its starts and ends."""
    settings.SEAWALL = {"services": {"lease": 1}}
    story = []

    @service(name="only", singleton=True)
    def only():
        story.append("start")
        try:
            assert cancellation.remaining() is None
            cancellation.sleep("1h")
        finally:
            story.append("end")

    return story


def test_one_copy_runs_and_a_stop_hands_over_without_waiting_for_the_lease(run, copies, settings, capsys):
    processes = [run() for _ in range(3)]
    eventually(lambda: copies)
    first = ServiceLease.objects.get()
    eventually(lambda: ServiceLease.objects.filter(expires_at__gt=first.expires_at))
    call_command("services", "--list", "--json", " ONLY ")
    assert json.loads(capsys.readouterr().out)[0]["holder"] == f"{first.host}, process {first.pid}"

    (holder,) = eventually(lambda: [process for process in processes if process.runners[0].active])
    assert holder.stop(by=time.monotonic() + 20) == []
    assert not ServiceLease.objects.filter(holder=first.holder).exists()
    eventually(lambda: copies[-1] == "start")
    assert copies == ["start", "end"] * (len(copies) // 2) + ["start"]
    assert len(copies) >= 3


def test_a_copy_whose_lease_is_taken_is_cancelled_and_stands_by(run, copies):
    process = run()
    eventually(lambda: copies)
    rival = uuid.uuid4()
    ServiceLease.objects.update(holder=rival, expires_at=timezone.now() + timedelta(hours=1))
    eventually(lambda: copies[-1] == "end" and not process.runners[0].active)
    assert ServiceLease.objects.get().holder == rival
    ServiceLease.objects.update(expires_at=timezone.now())
    eventually(lambda: copies[-1] == "start")
    assert process.deaths == []


def test_a_copy_is_cancelled_while_its_renewal_hangs(run, copies):
    run()
    eventually(lambda: copies)
    with recording() as seen, transaction.atomic():  # It holds SQLite's one write lock.
        eventually(lambda: copies[-1] == "end")
    assert ("services.lease_lost", {"service": "only", "why": "could not be renewed in time"}) in seen
    eventually(lambda: copies[-1] == "start")


def test_web_processes_hear_whether_services_are_well_elsewhere(run, settings, transactional_db, capsys):
    settings.SEAWALL = {"services": {"in_web": False}, "health": {"timeout": 20}}
    broken = []

    @service(name="tick", every="20ms", stalled_after="300ms")
    def tick():
        assert not broken

    def complaint():
        try:
            return services_are_healthy()
        except CheckFailed as error:
            return str(error)

    assert complaint() == "tick is stalled, or no `seawall services` runs it."
    heartbeat = Heartbeat(run())
    try:
        eventually(lambda: not complaint() and presence.present("services", here=True))
        call_command("health", "--process", "services")
        broken.append(True)
        eventually(lambda: complaint() and not presence.present("services"))
        with pytest.raises(SystemExit, match="1"):
            call_command("health", "--process", "services")
        assert "No `seawall services` is running well on this host" in capsys.readouterr().out
        broken.clear()
        eventually(lambda: not complaint())
    finally:
        heartbeat.end()
    eventually(complaint)


def test_the_command_says_what_it_cannot_run():
    with pytest.raises(CommandError, match="There are no services"):
        call_command("services", skip_checks=True)
    service(name="tick", every=1)(lambda: None)
    with pytest.raises(CommandError, match="no service named 'tock'. Declared: tick"):
        call_command("services", "tock")


def test_up_starts_a_process_for_services_only_if_the_web_leaves_it_some(settings):
    service(name="reader", channel=Channel())(lambda item: None)
    settings.SEAWALL = {"services": {"in_web": False}}
    assert not roles.plan("copy").has_services
    service(name="tick", every=1)(lambda: None)
    assert roles.plan("copy").has_services
    settings.SEAWALL = {}
    assert not roles.plan("copy").has_services


def test_a_singleton_moves_on_from_a_frozen_process_and_a_killed_one(works, postgres_url):
    site = works.site
    site.configure("services = { in_web = false, lease = 1.5 }")
    site.run("migrate")
    assert not works.entries()
    web = site.web(wait=False)
    started = [site.start("services", CHECKOUT / "manage.py", "services", "--skip-checks") for _ in range(2)]
    works.wait_for("last started", 2)

    def leader():
        return works.wait_for("led")[-1]

    first, second = started if leader() == started[0].pid else started[::-1]
    first.freeze()
    eventually(lambda: leader() == second.pid, 30)
    first.thaw()
    first.wait_for_log("Cancelling works.leader")
    works.wait_for("led", len(works.pids("led")) + 3)
    second.kill()
    eventually(lambda: leader() == first.pid, 30)
    turns = [(pid, len(list(ticks))) for pid, ticks in groupby(works.pids("led"))]
    # The freeze may have come in the middle of a tick, which then ended late.
    if len(turns) == 5 and turns[2] == (first.pid, 1):
        del turns[1:3]
    assert [pid for pid, _ in turns] == [first.pid, second.pid, first.pid]

    with psycopg.connect(postgres_url) as rival:
        rival.execute("LOCK TABLE seawall_servicelease, seawall_presence")
        first.wait_for_log("Cannot reach the lease of works.leader: OperationalError: no answer within")
        assert first.stop() == 0
    assert works.story(first.pid)[-2:] == ["last stopped", "first stopped"]
    web.wait_for_log("Started works.notes")
    assert works.story(web.pid) == ["warming", "warm"]
