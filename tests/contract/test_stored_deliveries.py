"""Upgrades deliveries that earlier releases really stored. `storing_deliveries.py` says how each arose."""

import sqlite3
from collections import Counter
from contextlib import closing
from datetime import datetime
from importlib import import_module

import psycopg
import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from jobs.models import Job, Schedule
from outbound.testing import Reply, Upstream
from relay.deliveries import ordering
from tests.contract import in_release
from tests.contract.storing import empty_site
from tests.contract.storing_deliveries import BANK, KEYED, prepare, restore_as_recent
from tests.relay.deployment import keys, start_worker
from tests.relay.shell import Shell, column, history, sql
from tests.support.waiting import eventually

SENT = ["delivered", "accepted"]
SENT_AGAIN = ["delivered", "uncertain", "accepted"]
REMOVED_JOBS = ["relay.deliver", "relay.wake", "relay.apply_caps"]


def migrate_to(targets):
    MigrationExecutor(connection).migrate(targets)


def migrate_in_small_batches():
    import_module("relay.migrations.0004_format_3").BATCH = 2
    in_release.migrate()


def histories(ids):
    return {name: history(id) for name, id in ids.items()}


def overtaken(ids):
    return list(ordering.overtaken(ids))


def open_pages_of_the_removed_jobs():
    """Returns the status of each."""
    schedules = Schedule.objects.filter(job_name__in=REMOVED_JOBS)
    assert all(each.state == "paused" for each in schedules)
    browser = Client(headers={"Host": "localhost"})
    browser.force_login(User.objects.create_superuser("root"))
    jobs = Job.objects.filter(name__in=REMOVED_JOBS)
    kinds = {(it.name, it.state, it.attempt, it.error[:20]): it for it in jobs}
    pages = []
    for model, rows in [("job", kinds.values()), ("schedule", schedules)]:
        pages.append(reverse(f"admin:seawall_jobs_{model}_changelist"))
        pages += [reverse(f"admin:seawall_jobs_{model}_change", args=[it.pk]) for it in rows]
    return [browser.get(page).status_code for page in pages]


def copy_to_postgres(file, url, shell):
    """The dumps are SQLite's. Give the database the release's schema, and then its rows."""
    with closing(sqlite3.connect(file)) as source, psycopg.connect(url, options="-c TimeZone=UTC") as target:
        applied = source.execute("SELECT app, MAX(name) FROM django_migrations GROUP BY app").fetchall()
        shell(migrate_to, applied)
        tables = [name for (name,) in target.execute("SELECT relname FROM pg_stat_user_tables")]
        target.execute(f"TRUNCATE {', '.join(tables)}")
        for table in tables:
            rows = source.execute(f"SELECT * FROM {table}")
            columns = ", ".join(f'"{name}"' for name, *_ in rows.description)
            with target.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        for table, last in source.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
            target.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [table, last])


class Upgrade:
    """A site with what a release stored. Its deliveries go by their names."""

    def __init__(self, site, upstream, postgres_url):
        self.site, self.upstream, self._postgres_url = site, upstream, postgres_url

    def restore(self, format):
        site, url = self.site, self.upstream.url
        self.ids = restore_as_recent(site, format)["deliveries"]
        self.upstream.script("*", Reply(200))
        prepare(site, url, retries=10, more=BANK.format(url))  # They were stored with 3.
        if self._postgres_url:
            site.env["DATABASE_URL"] = self._postgres_url
        self.shell = Shell(site)
        if self._postgres_url:
            copy_to_postgres(site.folder / "db.sqlite3", self._postgres_url, self.shell)
        return self.shell

    def migrate(self):
        self.shell(migrate_in_small_batches)
        self.expected = self.histories()

    def row(self, name, *fields):
        return self.shell(in_release.row, self.ids[name], *fields)

    def histories(self):
        return self.shell(histories, self.ids)

    def reach(self, changes):
        """Wait for these changes, and for no others."""
        self.expected |= changes
        eventually(lambda: self.histories() == self.expected or print(self.histories()), 60, every=0.1)

    def write(self, name, method, path, headers=None):
        self.ids[name] = self.shell(in_release.write, method, path, headers)
        self.expected[name] = ["pending"]

    def act(self, verb, name, *options):
        self.shell(call_command, "deliveries", verb, self.ids[name], *options)

    def make_due(self, name):
        [run_at] = self.row(name, "run_at")
        assert (datetime.fromisoformat(run_at) - timezone.now()).total_seconds() > 3000
        self.shell(in_release.set_to_now, self.ids[name], "run_at")

    def sent(self, *among):
        names = {id: name for name, id in self.ids.items()}
        return [names[id] for id in keys(self.upstream.calls()) if not among or names[id] in among]

    def has_only_history_of_the_removed_jobs(self):
        assert set(self.shell(column, Job, "state", name__in=REMOVED_JOBS)) == {"succeeded", "cancelled"}
        assert set(self.shell(open_pages_of_the_removed_jobs)) == {200}


@pytest.fixture(params=["sqlite", "postgres"])
def upgrade(request, tmp_path):
    url = request.param == "postgres" and request.getfixturevalue("postgres_server").create_database()
    with Upstream() as upstream, empty_site(tmp_path) as site:
        yield Upgrade(site, upstream, url)


def change_job(shell, delivery_id, changes):
    """Change a delivery's job before the upgrade, for the states that the recording does not have."""
    job = f"SELECT job_id FROM seawall_relay_delivery WHERE id = '{delivery_id.replace('-', '')}'"
    shell(sql, f"UPDATE seawall_jobs_job SET {changes} WHERE id = ({job})")


def test_deliveries_of_format_1_carry_on_from_every_state(upgrade):
    shell, ids = upgrade.restore(1), upgrade.ids
    change_job(shell, ids["job-cancelled-before"], "state = 'cancelled'")
    change_job(
        shell, ids["job-cancelled-after"], "state = 'running', started_at = run_at, cancel_requested = TRUE"
    )
    change_job(shell, ids["delayed"], "queue = 'slow', retry_delay = 7, trace = 'its trace'")
    upgrade.migrate()
    assert (
        upgrade.expected["job-cancelled-before"] == upgrade.expected["job-cancelled-after"] == ["cancelled"]
    )
    assert upgrade.expected["killed-post"] == upgrade.expected["killed-put"] == ["pending", "uncertain"]
    assert upgrade.row("delayed", "queue", "retry_delay", "trace", "failed_at") == [
        "slow",
        7,
        "its trace",
        None,
    ]
    assert upgrade.row("retrying", "retries", "failures") == [3, 2]
    assert upgrade.row("retrying", "failed_at") != [None]

    start_worker(upgrade.site, "--queues", "celery,slow")
    upgrade.reach(
        {"pending": SENT, "blocked": SENT, "killed-post": ["unknown", "uncertain"], "killed-put": SENT_AGAIN}
    )
    upgrade.make_due("retrying")
    upgrade.make_due("delayed")
    shell(in_release.set_paused, "paused", False)
    upgrade.act("replay", "failed")
    upgrade.act("replay", "cancelled")
    upgrade.act("settle", "unknown", "--as", "delivered")
    upgrade.act("resend", "resent")
    upgrade.reach(
        {
            "retrying": ["delivered", "not_processed", "not_processed", "accepted"],
            "failed": ["delivered", "rejected", "accepted"],
            "unknown": ["delivered", "uncertain"],
            "resent": SENT_AGAIN,
            **dict.fromkeys(["held", "delayed", "cancelled"], SENT),
        }
    )

    once = [
        "pending",
        "blocked",
        "killed-put",
        "held",
        "failed",
        "cancelled",
        "resent",
        "delayed",
        "retrying",
    ]
    assert Counter(upgrade.sent()) == Counter(once)
    assert all(call.body.endswith(call.target.encode()) for call in upgrade.upstream.calls())
    upgrade.has_only_history_of_the_removed_jobs()


def test_deliveries_of_format_2_carry_on_from_every_state_ahead_of_new_writes(upgrade):
    shell, ids = upgrade.restore(2), upgrade.ids
    # Format 2 left a lease on a row whose attempt it withdrew, which is too rare a race to record.
    shell(in_release.set_to_now, ids["behind-cancelled"], "lease_until")
    upgrade.migrate()
    assert upgrade.expected["job-cancelled-in-flight"] == ["cancelled", "uncertain"]
    assert upgrade.row("job-cancelled-in-flight", "in_doubt") == [True]
    assert shell(column, Schedule, "paused", name="wake-shop") == [True]
    assert shell(in_release.write, *KEYED) == ids["keyed"]
    changed = {**KEYED[2], "X-Tenant": "another"}
    assert shell(in_release.post, "/relay/bank/keyed", "bank/keyed", changed) == 422
    failed = [ids["failed-put"], ids["overtaken"]]
    assert shell(overtaken, failed) == [ids["overtaken"]]

    upgrade.write("put-3", "PUT", "bank/document")
    upgrade.write("after-retrying", "DELETE", "bank/caf%c3%a9")
    upgrade.write("after-patch", "PUT", "bank/unknown-patch")
    upgrade.write("after-failed", "PUT", "bank/failed-put")
    upgrade.write("before-delayed", "PUT", "bank/delayed-put")
    upgrade.write("after-two-keys", "PUT", "bank/accounts/3")
    worker = start_worker(upgrade.site)
    line = ["killed-holder", "two-keys", "behind-two-keys", "after-two-keys"]
    puts = ["put-1", "put-2", "put-3"]
    upgrade.reach(
        {
            **dict.fromkeys(
                [*line, *puts, "keyed", "behind-cancelled", "after-failed", "before-delayed"], SENT
            ),
            "killed-holder": SENT_AGAIN,
            "killed-post": ["unknown", "uncertain"],
            "resent": ["unknown", "uncertain", "uncertain"],  # The operator allowed one more attempt only.
        }
    )
    assert (upgrade.sent(*line), upgrade.sent(*puts)) == (line, puts)
    assert len(shell(overtaken, failed)) == 2

    for name in ("retrying", "delayed", "handed-over"):
        upgrade.make_due(name)
    for name in ("unknown-holder", "unknown-patch"):
        upgrade.act("resend", name)
    upgrade.reach(
        {
            **dict.fromkeys(["after-retrying", "after-patch", "behind-unknown", "delayed"], SENT),
            **dict.fromkeys(["unknown-holder", "unknown-patch"], SENT_AGAIN),
            "retrying": ["delivered", "not_processed", "accepted"],
            "handed-over": ["delivered", "not_processed", "not_processed", "accepted"],
        }
    )
    for pair in ["retrying after-retrying", "unknown-patch after-patch", "unknown-holder behind-unknown"]:
        assert upgrade.sent(*pair.split()) == pair.split()
    assert set(Counter(upgrade.sent()).values()) == {1}
    upgrade.has_only_history_of_the_removed_jobs()
    assert "ERROR" not in worker.log
