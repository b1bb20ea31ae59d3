import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime

from outbound.testing import Reply, Upstream
from tests.contract.storing import empty_site, restore
from tests.contract.storing_deliveries import FOLDER, prepare
from tests.relay.deployment import Gate, Shell, start_worker
from tests.support.waiting import eventually


def make_recent(file, stored_at):
    """Move every time forward, as if the release had been stopped just now."""
    shift = f"{(datetime.now(UTC) - datetime.fromisoformat(stored_at)).total_seconds():+f} seconds"
    with closing(sqlite3.connect(file)) as database, database:
        columns = database.execute(
            "SELECT owner.name, field.name FROM sqlite_master AS owner, "
            "pragma_table_info(owner.name) AS field WHERE owner.type = 'table' AND field.type = 'datetime'"
        )
        for table, column in columns.fetchall():
            database.execute(
                f"UPDATE {table} SET {column} = STRFTIME('%Y-%m-%d %H:%M:%f', {column}, ?)", [shift]
            )


def test_deliveries_of_format_1_carry_on_from_every_state(tmp_path):
    with Upstream() as upstream, empty_site(tmp_path) as site:
        facts = restore(site, FOLDER)
        ids = facts["deliveries"]
        make_recent(tmp_path / "db.sqlite3", facts["stored_at"])
        upstream.script("*", Reply(200))
        upstream.script("/retrying", Reply(429))
        prepare(site, upstream.url, retries=10)  # They were stored with 3.
        site.run("migrate")
        shell = Shell(site)
        jobs = shell(f"{{name: Delivery.objects.get(id=id).job_id for name, id in {ids!r}.items()}}")

        def histories():
            return shell(f"{{name: history(id) for name, id in {ids!r}.items()}}")

        def reach(changes):
            expected.update(changes)
            eventually(lambda: histories() == expected or print(histories()), 60, every=0.2)

        def job_state(name):
            return shell(f"Job.objects.get(id={jobs[name]!r}).state")

        def make_due(name):
            row = f"Delivery.objects.filter(id={ids[name]!r})"
            assert shell(f"({row}.get().run_at - timezone.now()).total_seconds()") > 3000
            shell(f"{row}.update(run_at=timezone.now())")

        expected = histories()
        assert expected["killed-post"] == expected["killed-put"] == ["running", "sending"]
        assert (job_state("blocked"), job_state("pending")) == ("blocked", "queued")
        shell(f"control.cancel({jobs['job-cancelled-before']!r})")
        worker = start_worker(site)
        reach(
            {
                "pending": ["delivered", "accepted"],
                "blocked": ["delivered", "accepted"],
                "killed-post": ["unknown", "uncertain"],
                "killed-put": ["delivered", "uncertain", "accepted"],
                "job-cancelled-before": ["cancelled"],
            }
        )
        assert shell("Delivery.objects.filter(state='pending', job_id__isnull=False).count()") == 0

        shell(f"control.cancel({jobs['job-cancelled-after']!r})")
        make_due("retrying")
        shell("operations.set_paused('paused', False, 'test')")
        shell(f"""
            from django.core.management import call_command
            call_command("deliveries", "replay", {ids["failed"]!r}, {ids["cancelled"]!r})
            call_command("deliveries", "settle", {ids["unknown"]!r}, "--as", "delivered")
            call_command("deliveries", "resend", {ids["resent"]!r})
        """)
        reach(
            {
                "job-cancelled-after": ["cancelled"],
                "retrying": ["failed", *["not_processed"] * 4],
                "held": ["delivered", "accepted"],
                "failed": ["delivered", "rejected", "accepted"],
                "cancelled": ["delivered", "accepted"],
                "unknown": ["delivered", "uncertain"],
                "resent": ["delivered", "uncertain", "accepted"],
            }
        )

        # Its job is cancelled during an attempt, which then fails.
        gate = Gate()
        upstream.script("/delayed", lambda call: gate(call) and Reply(429))
        make_due("delayed")
        reach({"delayed": ["running", "sending"]})
        shell(f"control.cancel({jobs['delayed']!r})")
        gate.set()
        reach({"delayed": ["cancelled", "not_processed"]})

        once = ["pending", "blocked", "killed-put", "held", "failed", "cancelled", "resent", "delayed"]
        assert Counter(call.target[1:] for call in upstream.calls()) == dict.fromkeys(once, 1) | {
            "retrying": 2
        }
        assert all(call.headers["Idempotency-Key"] == ids[call.target[1:]] for call in upstream.calls())
        assert all(call.body.endswith(call.target.encode()) for call in upstream.calls())

        # No job is left waiting or failed, not even those whose names only the release had a use for.
        left = "list(Job.objects.exclude(state__in=['succeeded', 'cancelled']).values_list('name', 'state'))"
        eventually(lambda: shell(left) == [], 60, every=0.2)
        succeeded = shell("list(Job.objects.filter(state='succeeded').values_list('name', flat=True))")
        assert {"relay.wake", "relay.apply_caps"} <= set(succeeded)
        assert shell("""
            from jobs.definition.decorator import find
            from jobs.models import Schedule
            all(map(find, Schedule.objects.values_list("job_name", flat=True)))
        """)
        assert "ERROR" not in worker.log
