import json

RUN = """
import json
from django.db import connection
from jobs import job
from jobs.sql import prepared
from jobs.execution import attempt_runner
from jobs.execution.fetcher import Fetcher
from jobs.models import Job

@job(name="sample.echo")
def echo(text: str) -> str:
    return text

def run(text):
    stored = echo.enqueue(text)
    fetcher = Fetcher("worker's", "default")
    assert attempt_runner.run(fetcher.next(), fetcher).error is None
    row = Job.objects.get(id=stored.id)
    assert (row.result, row.attempt, row.created_at) == (text, 1, stored.created_at)

def plans():
    with connection.cursor() as cursor:
        cursor.execute("SELECT generic_plans + custom_plans FROM pg_prepared_statements")
        return [uses for uses, in cursor.fetchall()]

for number in range(prepared.MAX_PLAN_USES + 3):
    run(f"100% o'clock %s $1 {number}")
seen = [plans()]
connection.close()
run("on a new connection")
seen.append(plans())
connection.cursor().execute("DEALLOCATE ALL")  # As if a pooler had handed out another session.
run("behind a pooler")
run("and again")
print(json.dumps([*seen, plans()]))
"""


def test_plans_are_renewed_and_a_session_that_lacks_them_fails_no_job(site, postgres_url):
    assert json.loads(site.python(RUN)) == [[3, 3], [1, 1], []]
