from signal import SIGKILL
from typing import Any

from celery.worker.request import Request

from jobs.celery.internals import ReconnectingConsumer
from seawall.telemetry import sentry


class JobRequest(Request):
    """Stops a job with SIGKILL where Celery would use SIGTERM, which a running job ignores.

    A cold shutdown would otherwise wait for the job, and terminating its message would do nothing.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.time_limits = (None, None)  # Those in a message are the sender's limits for plain tasks.
        # The message only looks for jobs. Each attempt is traced as a task of its own.
        sentry.untraced_task(self.request_dict)

    def terminate(self, pool: Any, signal: Any = None) -> None:
        super().terminate(pool, SIGKILL)

    def cancel(self, pool: Any, signal: Any = None, *more: Any, **options: Any) -> None:
        # A site may have its tasks cancelled when the broker is lost. A job's lease needs no broker.
        if not ReconnectingConsumer.is_dropping_connection:
            super().cancel(pool, SIGKILL, *more, **options)
