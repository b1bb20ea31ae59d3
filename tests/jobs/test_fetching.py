"""The statement that records one job's success and claims the next, when it must wait for a lock."""

import json

ENQUEUE_BEHIND_BOTH = """
import json, threading, time
from django.db import connection, transaction
from jobs import job
from jobs.execution import attempt_runner
from jobs.execution.fetcher import Fetcher
from jobs.models import Job
from jobs.storage import claims

@job(name="sample.empty")
def empty() -> None: ...

def ask(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]

first, second = empty.enqueue(), empty.enqueue()
fetcher = Fetcher("worker", "default")
finishing = threading.Thread(target=attempt_runner.run, args=(fetcher.next(), fetcher), daemon=True)
with transaction.atomic():
    empty.using(after=first).enqueue()  # This locks the row of the first job until the commit.
    finishing.start()
    while not ask("SELECT COUNT(*) FROM pg_locks WHERE NOT granted"):
        time.sleep(0.01)
    is_free = bool(Job.objects.select_for_update(skip_locked=True).filter(id=second.id))
    time.sleep(claims.MAX_LOCK_WAIT)
finishing.join()
states = [Job.objects.get(id=each.id).state for each in (first, second)]
print(json.dumps([is_free, *states, fetcher.next().id == second.id]))
"""


def test_a_process_that_waits_to_record_a_success_holds_no_other_job(site, postgres_url):
    assert json.loads(site.python(ENQUEUE_BEHIND_BOTH)) == [True, "succeeded", "queued", True]
