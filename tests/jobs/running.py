"""A worker's steps, one at a time, in the test's own thread."""

from jobs.execution import attempt_runner
from jobs.execution.fetcher import Fetcher


def start(row, worker="worker"):
    """The claimed job, or None if it may not start."""
    return Fetcher(worker).start(row.id)


def run(row, worker="worker"):
    fetcher = Fetcher(worker)
    job = fetcher.start(row.id)
    return attempt_runner.run(job, fetcher) if job else None
