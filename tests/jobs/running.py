"""A worker's steps, one at a time, in the test's own thread."""

from jobs.execution import running
from jobs.execution.claimant import Claimant


def start(row, worker="worker"):
    """The claimed job, or None if it may not start."""
    return Claimant(worker).start(row.id)


def run(row, worker="worker"):
    claimant = Claimant(worker)
    job = claimant.start(row.id)
    return running.run(job, claimant) if job else None
