"""For your own tests: looks at jobs and runs them, without Redis or a worker."""

from jobs.testing.assertions import assert_enqueued, assert_not_enqueued, enqueued
from jobs.testing.clock import Clock
from jobs.testing.crashes import crashing
from jobs.testing.draining import drain, eager, run_twice

__all__ = [
    "Clock",
    "assert_enqueued",
    "assert_not_enqueued",
    "crashing",
    "drain",
    "eager",
    "enqueued",
    "run_twice",
]
