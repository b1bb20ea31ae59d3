import sqlite3
from contextlib import closing
from uuid import UUID

import pytest
import requests

from outbound.testing import Reply, Upstream
from tests.contract.storing import STORED, empty_site, prepare, restore
from tests.support.waiting import eventually

RELEASES = sorted(folder for folder in STORED.iterdir() if folder.name.isdigit())


def fair_keys(file):
    with closing(sqlite3.connect(file)) as database:
        return {UUID(id): key for id, key in database.execute("SELECT id, fair_key FROM seawall_jobs_job")}


def schema(file):
    """Sorted, because a migrated table has its new columns last."""
    with closing(sqlite3.connect(file)) as database:
        rows = database.execute("SELECT name, sql FROM sqlite_master WHERE name LIKE 'seawall%'")
        return {name: sorted(sql.replace(",", " ").replace(")", " ").split()) for name, sql in rows}


@pytest.mark.parametrize("release", RELEASES, ids=[each.name for each in RELEASES])
def test_what_a_release_stored_and_queued_still_works(release, tmp_path, migrated_sqlite):
    with Upstream() as upstream, empty_site(tmp_path) as site:
        facts = restore(site, release)
        upstream.script("*", Reply(201))
        upstream.script("/accounts/1", Reply(503), Reply(200))
        prepare(site, upstream.url)
        site.run("migrate")
        assert schema(tmp_path / "db.sqlite3") == schema(migrated_sqlite), "A released migration was edited."
        keys = fair_keys(tmp_path / "db.sqlite3")
        can_run = ["queued", "continuation", "delayed", "paused", "failed"]
        assert [keys[UUID(facts["jobs"][it])] for it in can_run] == ["billing.invoice", *["billing.note"] * 4]

        site.worker(concurrency=1, wait=False)
        web = site.web()
        headers = {"Authorization": f"Bearer {facts['token']}", "Idempotency-Key": "7"}

        def call(method, path, more=None, **options):
            return requests.request(
                method, web.url + path, headers=headers | (more or {}), timeout=30, **options
            )

        def job(name):
            return call("GET", f"/api/v1/jobs/{facts['jobs'][name]}/").json()

        def result(name):
            return eventually(lambda: job(name)["result"], 60, every=0.1)

        assert result("queued") == "7: 2.50 by 31 January"
        assert (job("failed")["state"], job("paused")["result"]) == ("failed", None)
        for name in ("failed", "delayed"):
            call("POST", f"/api/v1/jobs/{facts['jobs'][name]}/retry/")
        results = list(map(result, ["succeeded", "continuation", "failed", "delayed"]))
        assert results == ["déjà", "after", "doomed", "later"]
        queues = call("GET", "/api/v1/queues/").json()["results"]
        assert [each["name"] for each in queues if each["paused"]] == ["held"]
        assert call("GET", "/api/v1/upstreams/closed/").json()["mode"] == "forced-open"

        [schedule] = call("GET", "/api/v1/schedules/?job=billing.note").json()["results"]
        assert (schedule["cron"], schedule["timezone"]) == ("0 0 9 ? * MON#1", "America/New_York")
        assert schedule["arguments"] == {"text": "tick"}

        [sent] = eventually(lambda: upstream.calls("/orders"), 60)
        assert (sent.target, sent.body) == ("/orders?a=%2F", bytes(range(256)))
        assert sent.headers["Idempotency-Key"] == facts["delivery"]
        again = call("POST", "/relay/shop/orders?a=%2F", {"Content-Type": "image/x-odd"}, data=sent.body)
        assert again.json()["id"] == facts["delivery"]
        assert call("POST", "/billing/pay", {"Content-Type": "text/plain"}, data="5").text == facts["paid"]

        if line := facts.get("line"):  # Format 1 has no order keys, and no deliveries from Python.
            store = "import relay; print(relay.deliver('ledger', 'PUT', '/accounts/1', {}).id)".format
            assert site.python(store("json={'é': 2}, key='python'")) == line[1]
            own = {"Idempotency-Key": "8", "Seawall-Order-Key": "mine", "Content-Type": "text/plain"}
            assert call("PUT", "/relay/ledger/accounts/1", own, data="3").json()["id"] == line[2]
            latest = call("PUT", "/relay/ledger/accounts/1", {"Idempotency-Key": "9"}).json()["id"]
            eventually(lambda: len(upstream.calls("/accounts/1")) >= 5, 60)
            arrived = [each.headers["Idempotency-Key"] for each in upstream.calls("/accounts/1")]
            assert arrived == [line[0], *line, latest]
