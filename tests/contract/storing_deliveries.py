"""Has an earlier release bring a delivery into every state, and kills its worker.

`python -m tests.contract.storing_deliveries FORMAT` writes stored/FORMAT-deliveries/.
"""

import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from django.core.management import call_command

from outbound.testing import Reply, Upstream
from tests.contract import in_release, release
from tests.contract.storing import STORED, empty_site, restore, save
from tests.relay.deployment import start_worker
from tests.relay.shell import Shell
from tests.support.waiting import eventually

BANK = """
    [upstreams.bank]
    url = "{}"
    breaker = false
    attempt_timeout = 15
    relay.callers = ["storefront"]
    relay.request_headers = ["x-tenant"]
    relay.delivery = {{ delay = 0, concurrency = 16 }}
    relay.paths."/accounts/*".order_key = "accounts"
"""
# A write with a key, and with a header that format 2 kept and one that it dropped.
KEYED = ("POST", "bank/keyed", {"Idempotency-Key": "7", "X-Tenant": "acme", "X-Unlisted": "1"})


def restore_as_recent(site, format):
    """Every time is moved forward, as if the release had been stopped just now. Returns the facts."""
    facts = restore(site, STORED / f"{format}-deliveries")
    shift = f"{(datetime.now(UTC) - datetime.fromisoformat(facts['stored_at'])).total_seconds():+f} seconds"
    with closing(sqlite3.connect(site.folder / "db.sqlite3")) as database, database:
        columns = database.execute(
            "SELECT owner.name, field.name FROM sqlite_master AS owner, "
            "pragma_table_info(owner.name) AS field WHERE owner.type = 'table' AND field.type = 'datetime'"
        )
        for table, column in columns.fetchall():
            database.execute(
                f"UPDATE {table} SET {column} = STRFTIME('%Y-%m-%d %H:%M:%f', {column}, ?)", [shift]
            )
    return facts


def prepare(site, upstream_url, *, retries, more=""):
    site.env["SECRET_KEY"] = "the key of the stored fixtures"
    site.configure(
        "jobs = { lease = 3, sweep_every = 0.2 }\n"
        + "".join(
            f"""
            [upstreams.{name}]
            url = "{upstream_url}"
            attempt_timeout = 15
            relay.callers = ["storefront"]
            relay.delivery = {{ delay = 0, retries = {retries}, concurrency = {concurrency} }}
            """
            for name, concurrency in {"shop": 4, "paused": 4, "capped": 1}.items()
        )
        + more
    )


def store_format_1(site, upstream, old):
    prepare(site, upstream.url, retries=3)
    upstream.script("/delivered", Reply(201, body="created"))
    upstream.script("/failed", Reply(400))
    upstream.script("/retrying", Reply(429), Reply(429, headers={"Retry-After": "3600"}))
    for name in ("unknown", "resent"):
        upstream.script(f"/{name}", Reply(500))
    for name in ("killed-post", "killed-put"):
        upstream.script(f"/{name}", Reply(200, delay=60))
    shell, ids = Shell(site, old), {}
    shell(in_release.migrate)
    assert shell(in_release.current_format) == 1
    worker = site.worker(concurrency=3, env=old)

    def write(name, to="shop", method="POST", headers=None):
        ids[name] = shell(in_release.write, method, f"{to}/{name}", headers)

    def reaches(name, job_state, **fields):
        eventually(lambda: shell(in_release.has_job_in, job_state, id=ids[name], **fields), 60)

    shell(in_release.set_paused, "paused", True)
    write("held", to="paused")
    for name in ("delivered", "failed", "unknown", "resent", "retrying"):
        write(name)
    for name in ("delayed", "cancelled", "job-cancelled-before", "job-cancelled-after"):
        write(name, headers={"Seawall-Delay": "1h"})
    shell(in_release.post, f"/api/v1/deliveries/{ids['cancelled']}/cancel/")
    reaches("held", "scheduled", held=True)
    reaches("delivered", "succeeded")
    reaches("cancelled", "cancelled", state="cancelled")
    for name in ("failed", "unknown", "resent"):
        reaches(name, "failed")
    reaches("retrying", "scheduled", attempt_count=2)

    write("killed-post", to="capped")
    write("killed-put", method="PUT")
    worker.wait_until(lambda: upstream.calls("/killed-post") and upstream.calls("/killed-put"))
    write("blocked", to="capped")
    reaches("blocked", "blocked")
    worker.kill()

    write("pending")
    for paused in (True, False):  # For `relay.wake`.
        shell(in_release.set_paused, "shop", paused)
    shell(in_release.enqueue, "relay.apply_caps")
    with site.redis.client() as redis:
        eventually(lambda: sum(map(redis.llen, redis.scan_iter("celery*", _type="list"))) >= 3)
    save(site, STORED / "1-deliveries", {"deliveries": ids, "stored_at": str(datetime.now(UTC))})


def store_format_2(site, upstream, old):
    """It starts from what format 1 stored, so some of the rows have been handed over by their jobs."""
    first = restore_as_recent(site, 1)["deliveries"]
    prepare(site, upstream.url, retries=3, more=BANK.format(upstream.url))
    hang, later = Reply(200, delay=60), Reply(429, headers={"Retry-After": "3600"})
    upstream.script("*", Reply(200))
    for path in ("/failed", "/failed-put"):
        upstream.script(path, Reply(400))
    for path in ("/unknown", "/unknown-patch", "/unknown-holder"):
        upstream.script(path, Reply(500))
    for path in ("/killed-post", "/killed-holder", "/delayed"):
        upstream.script(path, hang)
    upstream.script("/overtaken", Reply(400), Reply(200))
    upstream.script("/resent", Reply(500), hang)
    upstream.script("/caf%C3%A9/", later)
    shell = Shell(site, old)
    shell(in_release.migrate)
    assert shell(in_release.current_format) == 2
    worker = start_worker(site, env=old)
    ids = {"handed-over": first["retrying"], "job-cancelled-in-flight": first["delayed"]}

    def write(name, method="POST", path=None, *, key=None, delay=None, until=None):
        headers = {"Seawall-Order-Key": key, "Seawall-Delay": delay}
        headers = {header: value for header, value in headers.items() if value}
        ids[name] = shell(in_release.write, method, f"bank/{path or name}", headers)
        if until:
            reaches(name, *until)

    def reaches(name, *history):
        eventually(lambda: shell.history(ids[name]) == list(history), 60)

    def act(verb, name):
        shell(call_command, "deliveries", verb, ids[name])

    eventually(lambda: shell(in_release.all_are_handed_over), 60)
    write("delivered", until=["delivered", "accepted"])
    write("failed", until=["failed", "rejected"])
    write("failed-put", "PUT", until=["failed", "rejected"])
    write("overtaken", "PUT", until=["failed", "rejected"])
    write("overtaking", "PUT", "overtaken", until=["delivered", "accepted"])
    write("unknown", until=["unknown", "uncertain"])
    write("unknown-patch", "PATCH", until=["unknown", "uncertain"])
    write("unknown-holder", key="u", until=["unknown", "uncertain"])
    write("behind-unknown", key="u")
    write("retrying", "PUT", "caf%C3%A9/?v=1", until=["pending", "not_processed"])
    write("delayed", "PUT", "delayed-put", delay="1h")
    write("cancelled-holder", key="c", delay="1h")
    write("behind-cancelled", key="c")
    write("resent", until=["unknown", "uncertain"])
    act("resend", "resent")
    reaches("resent", "running", "uncertain", "sending")
    write("killed-post", until=["running", "sending"])
    write("killed-holder", "PUT", key="k", until=["running", "sending"])
    write("cancelled-in-line", key="k")
    write("two-keys", "PUT", "accounts/1", key="k")  # It holds the rule's key, and waits for its own.
    write("behind-two-keys", "PUT", "accounts/2")
    shell(in_release.set_to_now, ids["job-cancelled-in-flight"], "run_at")
    reaches("job-cancelled-in-flight", "running", "sending")
    shell(in_release.cancel_former_job, ids["job-cancelled-in-flight"])
    worker.kill()

    for name in ("cancelled-holder", "cancelled-in-line"):  # No sender is left to release their keys.
        act("cancel", name)
    for version in (1, 2):
        write(f"put-{version}", "PUT", "document")
    ids["keyed"] = shell(in_release.write, *KEYED)
    options = ["--job", "relay.wake", "--arguments", '{"upstream": "shop"}', "--cron", "* * * * *"]
    shell(call_command, "schedules", "create", "wake-shop", *options)
    facts = {"deliveries": ids, "stored_at": str(datetime.now(UTC))}
    shell(in_release.forget_hosts)
    save(site, STORED / "2-deliveries", facts)


if __name__ == "__main__":
    format = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder, Upstream() as upstream, empty_site(Path(folder)) as site:
        store = {1: store_format_1, 2: store_format_2}[format]
        store(site, upstream, release.unpack(Path(folder, "release"), format))
