"""A site with the ledger app, and the questions that tests ask of it."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support import preloaded
from tests.support.site import Site
from tests.support.waiting import eventually

SETTINGS = """
[server]
shutdown_timeout = 4
[jobs]
lease = 1.5
sweep_every = 0.25
poll_every = 0.05
kill_after = 0.5
"""
OBSERVED = "__import__('ledger.observed').observed"  # For the console, which has only the ledger's own jobs.
CONSOLE = """
import django
django.setup()
from django.db import connection
from ledger import console, models
with connection.schema_editor() as editor:
    editor.create_model(models.Entry)
console.serve()
"""


class Deployment:
    def __init__(self, site, console):
        self.site = site
        self._console = console
        self._worker = None

    def ask(self, expression):
        """The value of `expression` in the site, where the ledger's jobs and the models are in scope."""
        self._console.stdin.write(expression + "\n")
        self._console.stdin.flush()
        return json.loads(self._console.stdout.readline())

    def worker(self, *arguments, **options):
        """The running worker. One is started if there is none."""
        if not (self._worker and self._worker.running):
            self._worker = self.site.worker("--without-gossip", *arguments, **options)
        return self._worker

    def stop_worker(self):
        if self._worker and self._worker.running:
            self._worker.stop()

    def job(self, job_id):
        return self.ask(f"Job.objects.values().get(id={job_id!r})")

    def outcomes(self, job_id):
        return self.ask(f"list(Attempt.objects.filter(job={job_id!r}).values_list('outcome', flat=True))")

    def entries(self, prefix):
        labels = f"Entry.objects.filter(label__startswith={prefix!r}).values_list('label', flat=True)"
        return self.ask(f"sorted({labels})")

    def wait_for(self, state, *job_ids):
        others = f"Job.objects.filter(id__in={job_ids!r}).exclude(state={state!r})"
        eventually(lambda: not self.ask(f"{others}.exists()"), timeout=40, every=0.05)

    def wait_for_heartbeat(self, job_id):
        lease = self.job(job_id)["lease_until"]
        eventually(lambda: self.job(job_id)["lease_until"] not in (lease, None), timeout=40, every=0.05)

    def wait_at(self, gate):
        eventually((self.site.folder / f"{gate}.reached").exists, timeout=40)

    def open(self, gate):
        (self.site.folder / f"{gate}.open").touch()


@contextmanager
def deployed(folder, database_url, settings=SETTINGS):
    with Site(folder, database_url) as site:
        site.configure(settings)
        site.env["CELERY_SKIP_CHECKS"] = "1"  # They import every view, at each start.
        sources = (Path(__file__).parent / "ledger").glob("*.py")
        site.add_app("ledger", {file.name: file.read_text() for file in sources})
        with preloaded.popen(
            [sys.executable, "-c", CONSOLE],
            cwd=site.folder,
            env=site.env | {"DJANGO_SETTINGS_MODULE": "project.settings"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as console:
            try:
                deployment = Deployment(site, console)
                assert deployment.ask("Entry.objects.count()") == 0
                yield deployment
            finally:
                console.kill()
