"""Which jobs an operator means. The admin, the REST API and the commands share these filters."""

from contextlib import suppress
from datetime import datetime
from functools import reduce
from operator import or_
from uuid import UUID

from django.core.validators import RegexValidator
from django.db.models import Exists, F, Func, OuterRef, Q, QuerySet, Value
from django_filters import FilterSet

from jobs import overview
from jobs.definition.options import DEFAULT_QUEUE
from jobs.definition.registry import find, known_names
from jobs.models import Job, Priority, State, Step
from jobs.models.job import debounce_line, order_line
from jobs.models.steps import AWAITS_AN_EVENT
from jobs.operating import step_reports
from jobs.states import ENDED, FINISHED
from seawall.ids import made
from seawall.interfaces import parsing
from seawall.interfaces.history.filters import AnyCaseFilter, PastFilter, TextFilter
from seawall.interfaces.history.selection import Selection

PRIORITIES = {priority.name.lower(): priority for priority in Priority}
BULKY = ("arguments", "stored_result", "stored_checkpoint")

_ID_OR_ANY = r"^(any|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})$"
# The states are alternatives of an index's condition, which SQLite does not match to IN.
_UNFINISHED = Q(*(("state", state) for state in State if state not in FINISHED), _connector=Q.OR)


class JobFilter(FilterSet):
    state = AnyCaseFilter(State.values, help_text="only jobs in this state")
    name = TextFilter(method="named", help_text="only jobs of this name")
    queue = TextFilter(method="in_queue", help_text="only jobs of this queue")
    priority = AnyCaseFilter(PRIORITIES, method="of_priority", help_text="only jobs of this priority")
    idempotency_key = TextFilter(method="with_key", help_text="only jobs with this idempotency key")
    order_key = TextFilter(method="ordered", strip=False, help_text="only jobs with this order key")
    debounce_key = TextFilter(method="debounced", strip=False, help_text="only jobs with this debounce key")
    fair_key = TextFilter(method="sharing", strip=False, help_text="only jobs with this fair key")
    limit_key = TextFilter(
        method="limited", strip=False, help_text="only unfinished jobs with this limit key"
    )
    waits_for_event = TextFilter(method="awaiting", help_text="only jobs that wait for this event")
    undoes = TextFilter(
        method="undoing",
        validators=[RegexValidator(_ID_OR_ANY, "Give a job's id, or `any`.")],
        help_text="only the undo jobs of the job with this id, or of `any` job",
    )
    error = TextFilter(lookup_expr="icontains", help_text="only jobs whose latest error has this text")
    since = PastFilter(method="enqueued", help_text="enqueued since this time, or this long ago, such as 2h")
    until = PastFilter(method="enqueued", help_text="enqueued before this time, or this long ago")
    search = TextFilter(
        method="found_by",
        help_text="an id, key or awaited event, part of a name, or part of an unfinished job's error",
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

    def ordered(self, jobs: QuerySet[Job], _: str, key: str) -> QuerySet[Job]:
        return jobs.filter(_in_lines([order_line(key)]))

    def debounced(self, jobs: QuerySet[Job], _: str, key: str) -> QuerySet[Job]:
        return jobs.filter(_in_lines(_lines_in_use(self._debounce_lines(key))))

    def sharing(self, jobs: QuerySet[Job], _: str, key: str) -> QuerySet[Job]:
        # Jobs that succeeded before there were fair keys have none stored.
        named = ~Q(name="") & _through_index("name", key)
        kinds = [named & Q(fair_key__in=[key, ""])] if _any_job(named, "name") else []
        kinds += [_own_fair_key(key)] if _any_job(_own_fair_key(key), "fair_key") else []
        return jobs.filter(reduce(or_, kinds)) if kinds else jobs.none()

    def limited(self, jobs: QuerySet[Job], _: str, key: str) -> QuerySet[Job]:
        return _unfinished(jobs, Q(limit_key=key))

    def awaiting(self, jobs: QuerySet[Job], _: str, event: str) -> QuerySet[Job]:
        return jobs.filter(waiting_for(event))

    def undoing(self, jobs: QuerySet[Job], _: str, job_id: str) -> QuerySet[Job]:
        if job_id == "any":
            return jobs.filter(Exists(Step.objects.filter(undo_job_id=OuterRef("id"))))
        return jobs & step_reports.undo_jobs(UUID(job_id))

    def enqueued(self, jobs: QuerySet[Job], bound: str, moment: datetime) -> QuerySet[Job]:
        return made(jobs, bound, moment)

    def found_by(self, jobs: QuerySet[Job], _: str, text: str) -> QuerySet[Job]:
        """Uses the first kind of match that finds a job. Joined by OR, they would read the whole table."""
        exact = self.with_key(jobs, "key", text)
        with suppress(ValueError):
            exact |= jobs.filter(id=UUID(text))
        kinds = [Q(id__in=ids)] if (ids := list(exact.values_list("id", flat=True))) else []
        if used := _lines_in_use([order_line(text), *self._debounce_lines(text)]):
            kinds.append(_in_lines(used))
        if _any_job(_own_fair_key(text), "fair_key"):
            kinds.append(_own_fair_key(text))
        if Job.objects.filter(waiting_for(text)).exists():
            kinds.append(waiting_for(text))
        if kinds:
            return jobs.filter(reduce(or_, kinds))
        if names := [name for name in known_names() if text.lower() in name.lower()]:
            return _named(jobs, names)
        return _unfinished(jobs, Q(limit_key=text) | Q(error__icontains=text))

    def _debounce_lines(self, key: str) -> list[str]:
        return [debounce_line(name, key) for name in {*known_names(), self.form.cleaned_data.get("name", "")}]


def waiting_for(event: str) -> Q:
    """A job that has ended keeps its unfinished step, but waits no longer."""
    return Q(id__in=Step.objects.filter(AWAITS_AN_EVENT, name=event).values("job")) & ~Q(state__in=ENDED)


def _through_index(column: str, value: str) -> Q:
    """`column = value`, with a range that changes no result but that PostgreSQL expects few rows to meet.

    It would otherwise look for a common key in the primary key, and read every job since that key's flood.
    """
    hidden = Func(Value(value), template="(SELECT %(expressions)s)")
    return Q((column, value), (f"{column}__gte", hidden), (f"{column}__lte", hidden))


def _in_lines(names: list[str]) -> Q:
    # The exclusion is the condition of the index.
    return reduce(or_, (~Q(line="") & _through_index("line", name) for name in names), Q(pk__in=[]))


def _lines_in_use(names: list[str]) -> list[str]:
    """Usually there is one, and the index then has its jobs in a list's order."""
    lines = (
        Job.objects.exclude(line="").filter(line__in=names).order_by("line").values_list("line", flat=True)
    )
    used: list[str] = []
    while line := lines.first():
        used.append(line)
        lines = lines.filter(line__gt=line)
    return used


def _own_fair_key(key: str) -> Q:
    """The index leaves out the jobs whose fair key is their name."""
    return ~Q(fair_key="") & ~Q(fair_key=F("name")) & _through_index("fair_key", key)


def _any_job(condition: Q, column: str) -> bool:
    # In an index's order: with a limit alone, PostgreSQL may read the table from its oldest row.
    return Job.objects.filter(condition).order_by(column, "id").values_list("id").first() is not None


def _unfinished(jobs: QuerySet[Job], condition: Q) -> QuerySet[Job]:
    return jobs.filter(id__in=Job.objects.filter(_UNFINISHED, condition).values("id"))


def _named(jobs: QuerySet[Job], names: list[str]) -> QuerySet[Job]:
    return jobs.exclude(name="").filter(name__in=names)  # The exclusion is the condition of the index.


def keys_of(job: Job) -> list[tuple[str, str, str]]:
    """The filter, the label and the value of each key that the job has."""
    keys = {
        "idempotency_key": job.key,
        "order_key": job.order_key,
        "debounce_key": job.debounce_key,
        "fair_key": job.fair_key or job.name,
        "limit_key": job.limit_key,
    }
    return [(name, name.replace("_", " ").capitalize(), key) for name, key in keys.items() if key]


class JobSelection(Selection[Job]):
    model, filter_set, bulky = Job, JobFilter, BULKY
    attempt_field = "attempt"
