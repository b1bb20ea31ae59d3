from collections import Counter
from collections.abc import Iterator

from jobs import overview
from jobs.models import PENDING, State
from seawall.config import config
from seawall.formatting import plural, span
from seawall.interfaces.backlogs import Backlog
from seawall.panels import (
    Chart,
    Figure,
    Gauge,
    Layer,
    Level,
    Panel,
    Trouble,
    admin_url,
    count,
    duration,
    word,
)
from seawall.processes import presence
from seawall.processes.workers import why_unserved
from seawall.telemetry.series import Counts

_LATER = [state for state in PENDING if state != State.QUEUED]


def panel(recent: Counts | None) -> Panel:
    queues = overview.queues()
    found = Panel(admin_url("seawall_jobs_queue_changelist"), flower="broker", charts=[CHART])
    workers = presence.present("worker")
    any_failed = any(queue.failed for queue in queues)
    holders = overview.failed_holders() if any_failed else {}
    undos, stopped = overview.failed_in_steps() if any_failed else (Counter(), Counter())
    capped = any(State.FAILED in queue.capped for queue in queues)
    found.troubles += _step_troubles(undos.total(), stopped.total(), capped)
    told = undos + stopped
    for queue in queues:
        unserved = why_unserved(queue.name, workers) if workers else ""
        found.troubles += _troubles(queue, unserved, holders.get(queue.name, 0), told[queue.name])
        found.rows.append(
            {
                "queue": word(queue.name, _jobs(queue=queue.name), note="paused" if queue.paused else ""),
                "queued": _depth([queue], State.QUEUED, queue=queue.name),
                "oldest": duration(queue.oldest_due_age, level=_lateness(queue)),
                "running": _depth([queue], State.RUNNING, queue=queue.name),
                "later": count(
                    sum(queue.depth[state] for state in _LATER),
                    found.url,
                    capped=any(state in queue.capped for state in _LATER),
                ),
                "failed": _depth([queue], State.FAILED, queue=queue.name),
            }
        )
        found.gauges += _gauges(queue)
    oldest = max((queue.oldest_due_age or 0 for queue in queues), default=0)
    running = _depth(queues, State.RUNNING).text
    found.headlines = {
        "queued jobs": _depth(
            queues, State.QUEUED, f"oldest {span(oldest)}" if oldest else f"{running} running"
        ),
        "failed jobs": _depth(queues, State.FAILED, f"{recent.total('jobs.failed'):,} new" if recent else ""),
    }
    return found


def _step_troubles(undos: int, stopped: int, capped: bool) -> Iterator[Trouble]:
    if undos:
        text = f"{plural(undos, 'undo job', capped)} failed"
        advice = "A failed or cancelled job's step is still in effect until someone retries its undo job."
        yield Trouble(Level.WARNING, "undo", text, advice, _jobs(state=State.FAILED, undoes="any"))
    if stopped:
        text = f"{plural(stopped, 'job', capped)} stopped for an operator"
        advice = "Fix what the error names and retry the job, or cancel it to have its steps undone."
        yield Trouble(
            Level.WARNING, "stopped", text, advice, _jobs(state=State.FAILED, error=overview.STOPPED)
        )


def _troubles(queue: Backlog, unserved: str, held_keys: int, told: int) -> Iterator[Trouble]:
    """`told` is how many of its failed jobs have a trouble of their own."""
    name = queue.name
    if queue.paused:
        advice, url = "No job in it starts until it is resumed.", admin_url("seawall_jobs_queue_changelist")
        yield Trouble(Level.NOTICE, f"paused {name}", f"The queue {name} is paused", advice, url)
    if unserved and queue.oldest_due_age is not None and not queue.paused:
        text = f"Jobs in the queue {name} cannot start"
        yield Trouble(Level.WARNING, f"late {name}", text, unserved, _jobs(queue=name, state=State.QUEUED))
    elif level := _lateness(queue):
        text = f"A job has waited {span(queue.oldest_due_age or 0)} for a worker in the queue {name}"
        advice = "Add workers, or raise their --concurrency."
        yield Trouble(level, f"late {name}", text, advice, _jobs(queue=name, state=State.QUEUED))
    if queue.failed > told or held_keys:
        text = f"{plural(queue.failed, 'job', State.FAILED in queue.capped)} failed in the queue {name}"
        advice = "A failed job stays until someone retries or cancels it."
        if held_keys:
            keys = plural(held_keys, "order key", State.FAILED in queue.capped)
            text += f", holding back {keys}"
            advice = "Later jobs with a failed job's order key wait until someone retries or cancels it."
        yield Trouble(Level.WARNING, f"failed {name}", text, advice, _jobs(queue=name, state=State.FAILED))


def _lateness(queue: Backlog) -> Level | None:
    late = not queue.paused and (queue.oldest_due_age or 0) > config().health.oldest_job
    return Level.WARNING if late else None


def _depth(queues: list[Backlog], state: State, note: str = "", **filters: str) -> Figure:
    return count(
        sum(queue.depth[state] for queue in queues),
        _jobs(state=state, **filters),
        Level.WARNING if state == State.FAILED else None,
        note,
        capped=any(state in queue.capped for queue in queues),
    )


def _jobs(**filters: str) -> str:
    return admin_url("seawall_jobs_job_changelist", **filters)


def _gauges(queue: Backlog) -> Iterator[Gauge]:
    labels = {"queue": queue.name}
    for state, depth in queue.depth.items():
        meaning = f"Jobs that are unfinished or have failed. Counting stops at {overview.MAX_COUNTED}."
        yield Gauge("queue_jobs", meaning, depth, labels | {"state": state})
    meaning = "How long the oldest due job has waited for a worker."
    yield Gauge("queue_oldest_due_seconds", meaning, queue.oldest_due_age or 0, labels)
    yield Gauge("queue_paused", "1 while the queue is paused.", queue.paused, labels)


CHART = Chart(
    "Jobs",
    [
        Layer("succeeded", "good", lambda counts: counts.total("jobs.succeeded")),
        Layer("retrying", "warm", lambda counts: counts.total("jobs.retrying", "jobs.rescued")),
        Layer("failed", "bad", lambda counts: counts.total("jobs.failed")),
    ],
)
