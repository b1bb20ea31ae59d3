"""What holds back what, among the jobs that share an order key or a debounce key."""

from django.db.models import QuerySet

from jobs.models import Job
from jobs.operating.selection import BULKY
from jobs.states import PENDING
from jobs.storage import lines


def first_in(line: str) -> Job | None:
    return lines.in_order(line).defer(*BULKY).first()


def holder_of(job: Job) -> Job | None:
    """The job that has this one's key now, if this one cannot start before that has ended."""
    first = first_in(job.line) if job.line and job.state in PENDING else None
    return None if first == job else first


def held_by(job: Job) -> QuerySet[Job]:
    """The jobs behind this one, in order, if it is the first of its line."""
    if job.place is None or first_in(job.line) != job:
        return Job.objects.none()
    return lines.in_order(job.line).filter(place__gt=job.place)
