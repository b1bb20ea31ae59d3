"""How long running jobs have once their worker is asked to stop."""

from seawall.config import config

# Shares of `server.shutdown_timeout`. What is left after each is for unwinding and for recording.
GRACE = 0.75
KILL = 0.9


def shutdown_limit() -> float:
    """Seconds after which a worker that is stopping kills a job, even a shielded one."""
    return config().server.shutdown_timeout * KILL
