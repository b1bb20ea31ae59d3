"""How long running jobs have once their worker is asked to stop."""

from jobs.config import config

# Fractions of `server.shutdown_timeout` after which running jobs are cancelled, and then killed. The time
# that remains after each is for cleaning up and for recording the outcome.
GRACE = 0.75
KILL = 0.9


def shutdown_limit() -> float:
    """Seconds after which a worker that is stopping kills a job, even a shielded one."""
    return config().server.shutdown_timeout * KILL
