"""Real processes on both databases. They are forked, so that Django starts once."""

import json

SETUP = """
import json, multiprocessing, os, signal, time
from datetime import timedelta
from django.db import connection
from django.db.models import F
from jobs import job
from jobs.celery.beat import Ticker
from jobs.models import Job, Schedule
from jobs.schedules import firing, operations

@job(name="test.tick")
def tick(number: int) -> None: ...

def start(work):
    connection.close()
    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    return process

def beat():
    ticker = Ticker()
    for _ in range(6000):
        ticker()
        time.sleep(0.005)

def beat_that_gets(signal_number):
    # With its job written, and its transaction still open.
    enqueue = firing.enqueue
    firing.enqueue = lambda *call: (enqueue(*call), os.kill(os.getpid(), signal_number))
    beat()

def wait_until(condition):
    give_up_at = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up_at
        time.sleep(0.02)

def jobs_of_each():
    return [Job.objects.filter(arguments=row.stored_arguments).count() for row in ours]

for number in range(20):
    call = {"job": "test.tick", "arguments": {"number": number}}
    operations.create(f"s{number}", actor="test", **call, every="1h", misfire=99)
ours = Schedule.objects.filter(job_name="test.tick")
ours.update(next_run_at=F("next_run_at") - timedelta(hours=10))
"""


def test_three_beats_of_which_one_is_killed_fire_each_of_200_ticks_once(site, database_url):
    script = """
doomed = start(lambda: beat_that_gets(signal.SIGKILL))
doomed.join(60)
beats = [start(beat) for _ in range(3)]
wait_until(lambda: Job.objects.count() >= 50)
beats[0].kill()
wait_until(lambda: sum(jobs_of_each()) >= 200 and not ours.filter(owed__gt=0).exists())
print(json.dumps([doomed.exitcode, jobs_of_each()]))
"""
    assert json.loads(site.python(SETUP + script)) == [-9, [10] * 20]


def test_a_beat_that_freezes_holds_up_only_its_own_schedule_and_only_for_a_lease(site, postgres_url):
    site.configure("[jobs]\nlease = 1")
    script = """
ours.update(misfire="once")
frozen = start(lambda: beat_that_gets(signal.SIGSTOP))
os.waitpid(frozen.pid, os.WUNTRACED)
try:
    connection.cursor().execute("SET lock_timeout = '100ms'")  # To wait for its lock is to fail.

    wait_until(lambda: (firing.fire_due(), sum(jobs_of_each()))[1] >= 20)
    print(json.dumps(jobs_of_each()))
finally:
    frozen.kill()
"""
    assert json.loads(site.python(SETUP + script)) == [1] * 20
