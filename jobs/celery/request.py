from signal import SIGKILL
from typing import Any

from celery.worker.request import Request


class JobRequest(Request):
    """Stops a job with SIGKILL where Celery would use SIGTERM, which a running job ignores.

    A cold shutdown would otherwise wait for the job, and terminating its message would do nothing.
    """

    def terminate(self, pool: Any, signal: Any = None) -> None:
        super().terminate(pool, SIGKILL)

    def cancel(self, pool: Any, signal: Any = None, *more: Any, **options: Any) -> None:
        super().cancel(pool, SIGKILL, *more, **options)
