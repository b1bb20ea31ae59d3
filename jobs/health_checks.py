"""Health checks for jobs. Neither is critical, because jobs wait safely in the database."""

from jobs import overview
from jobs.celery.publishing import publisher
from jobs.config import config
from jobs.definition.options import DEFAULT_QUEUE
from seawall.formatting import span
from seawall.health_checks import CheckFailed, check


@check("broker", critical=False)
def broker() -> None:
    if publisher().depth(DEFAULT_QUEUE) is None:
        raise CheckFailed("Celery's broker does not answer. Jobs are stored, and start when it is back.")


@check("oldest_job", critical=False, good_for=5)
def oldest_job() -> None:
    late = [
        f"{span(queue.oldest_due_age)} in the queue {queue.name}"
        for queue in overview.queues(most=1)
        if not queue.paused and queue.oldest_due_age and queue.oldest_due_age > config().health.oldest_job
    ]
    if late:
        raise CheckFailed(f"A due job has waited for a worker: {', '.join(late)}.")
