"""Which jobs an operator means. The admin, the REST API and the commands share these filters."""

from contextlib import suppress
from datetime import datetime
from uuid import UUID

from django.db.models import Q, QuerySet
from django_filters import FilterSet

from jobs import overview
from jobs.definition.options import DEFAULT_QUEUE
from jobs.definition.registry import find, known_names
from jobs.models import Job, Priority, State
from jobs.states import FINISHED
from seawall.ids import made
from seawall.interfaces import parsing
from seawall.interfaces.history.filters import AnyCaseFilter, PastFilter, TextFilter
from seawall.interfaces.history.selection import Selection

PRIORITIES = {priority.name.lower(): priority for priority in Priority}
BULKY = ("arguments", "stored_result", "stored_checkpoint")


class JobFilter(FilterSet):
    state = AnyCaseFilter(State.values, help_text="only jobs in this state")
    name = TextFilter(method="named", help_text="only jobs of this name")
    queue = TextFilter(method="in_queue", help_text="only jobs of this queue")
    priority = AnyCaseFilter(PRIORITIES, method="of_priority", help_text="only jobs of this priority")
    idempotency_key = TextFilter(method="with_key", help_text="only jobs with this idempotency key")
    error = TextFilter(lookup_expr="icontains", help_text="only jobs whose latest error has this text")
    since = PastFilter(method="enqueued", help_text="enqueued since this time, or this long ago, such as 2h")
    until = PastFilter(method="enqueued", help_text="enqueued before this time, or this long ago")
    search = TextFilter(
        method="found_by", help_text="an id or key, part of a name, or part of an unfinished job's error"
    )

    def named(self, jobs: QuerySet[Job], _: str, name: str) -> QuerySet[Job]:
        definition = find(parsing.spelled_as(name, known_names()))
        return _named(jobs, list(definition.names) if definition else [name])

    def in_queue(self, jobs: QuerySet[Job], _: str, queue: str) -> QuerySet[Job]:
        queue = parsing.spelled_as(queue, overview.declared_queues())
        # The index leaves out the default queue, whose jobs are most of the table and quickly found.
        return (jobs if queue == DEFAULT_QUEUE else jobs.exclude(queue=DEFAULT_QUEUE)).filter(queue=queue)

    def of_priority(self, jobs: QuerySet[Job], _: str, priority: str) -> QuerySet[Job]:
        return jobs.filter(priority=PRIORITIES[priority])

    def with_key(self, jobs: QuerySet[Job], _: str, key: str) -> QuerySet[Job]:
        # The filter matches the key's partial index. It is a separate query, so that no ordering defeats
        # that.
        names = [*known_names(), self.form.cleaned_data["name"]]
        keyed = Job.objects.exclude(key="").filter(name__in=names, key=key)
        return jobs.filter(id__in=list(keyed.values_list("id", flat=True)))

    def enqueued(self, jobs: QuerySet[Job], bound: str, moment: datetime) -> QuerySet[Job]:
        return made(jobs, bound, moment)

    def found_by(self, jobs: QuerySet[Job], _: str, text: str) -> QuerySet[Job]:
        """Uses the first kind of match that finds a job. Joined by OR, they would read the whole table."""
        exact = self.with_key(jobs, "key", text)
        with suppress(ValueError):
            exact |= jobs.filter(id=UUID(text))
        if ids := list(exact.values_list("id", flat=True)):
            return jobs.filter(id__in=ids)
        if names := [name for name in known_names() if text.lower() in name.lower()]:
            return _named(jobs, names)
        # The states are alternatives of an index's condition, which SQLite does not match to IN.
        unfinished = Q(*(("state", state) for state in State if state not in FINISHED), _connector=Q.OR)
        return jobs.filter(id__in=Job.objects.filter(unfinished, error__icontains=text).values("id"))


def _named(jobs: QuerySet[Job], names: list[str]) -> QuerySet[Job]:
    return jobs.exclude(name="").filter(name__in=names)  # The exclusion is the condition of the index.


class JobSelection(Selection[Job]):
    model, filter_set, bulky = Job, JobFilter, BULKY
    attempt_field = "attempt"
