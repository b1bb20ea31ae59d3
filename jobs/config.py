from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from seawall.config import Config, extend
from seawall.config.values import Duration, PositiveCount, Section, Size, Timeout
from seawall.sql import transactions


def _address(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in {"http", "https"} or not parts.hostname or "@" in parts.netloc or parts.query:
        raise ValueError('write a whole URL without a login or a query, such as "http://127.0.0.1:5555"')
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"


class JobsConfig(Section):
    lease: Timeout = 30
    sweep_every: Timeout = 5
    poll_every: Timeout = 0.2  # How late a delayed job, a retry or a schedule may be noticed.
    timeout: Timeout = 15 * 60  # For jobs without their own.
    kill_after: Timeout = 30  # How long a job may ignore its timeout before its process is killed.
    max_retry_delay: Duration = 3600
    max_arguments_size: Size = 256 * 1024
    max_result_size: Size = 256 * 1024  # Of a checkpoint too.
    max_backlog: PositiveCount | None = None  # For each queue.
    keep_finished: Duration = 7 * 86400
    keep_events: Timeout = 30 * 86400
    flower_url: Annotated[str, AfterValidator(_address)] | None = None  # As an operator's browser reaches it.


class Settings(Config):
    jobs: JobsConfig = JobsConfig()


config = extend(Settings)
transactions.lease = lambda: config().jobs.lease
