"""What is too long to keep or show in full says that it was shortened."""

import pytest

from jobs import job
from jobs.api.serializers import JobDetailSerializer
from jobs.execution.progress import Progress
from jobs.models import Job
from jobs.operating import timeline
from jobs.testing import drain
from seawall.models import AuditRecord
from tests.jobs.operating import declare_charge

pytestmark = pytest.mark.django_db


def test_a_job_says_how_many_jobs_it_waits_for_when_it_lists_only_some():
    charge = declare_charge()
    last = charge.using(after=charge.enqueue_many([()] * 101)).enqueue()
    shown = JobDetailSerializer(Job.objects.get(id=last.id)).data
    assert (len(shown["waits_for"]), shown["waits_for_count"]) == (100, 101)


@pytest.mark.parametrize("count", [100, 101])
def test_a_timeline_says_when_it_leaves_out_earlier_actions(count):
    row = Job.objects.get(id=declare_charge().enqueue().id)
    for _ in range(count):
        AuditRecord.add("ann", "jobs.retry", str(row))
    entries = timeline.of(row)
    assert sum(entry.title == "Retried by ann" for entry in entries) == 100
    assert any("latest 100 actions" in note for note in entries[0].notes) == (count > 100)


def test_a_long_error_and_its_traceback_say_that_they_were_cut():
    @job(name="test.verbose", retries=0)
    def verbose():
        raise ValueError("x" * 30_000)

    verbose.enqueue()
    drain()
    attempt = Job.objects.get().attempts.get()
    assert (len(attempt.error), attempt.error[-4:]) == (1000, "x...")
    assert attempt.traceback.startswith("(Only the last 20,000 characters are kept.)\n")


@pytest.mark.parametrize("note", ["x" * 201, "\n" * 150])
def test_a_long_progress_note_ends_in_dots(note):
    row = Job.objects.get(id=declare_charge().enqueue().id)
    Progress(row).report(1, 2, note)
    assert (len(row.progress_note), row.progress_note[-3:]) == (200, "...")
