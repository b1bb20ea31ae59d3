from jobs.models.coordination import Dependency, Limiter, Line, PausedQueue
from jobs.models.hooks import HookCall
from jobs.models.job import Attempt, Job
from jobs.models.queue import Queue
from jobs.models.schedule import Schedule, ScheduleState
from jobs.models.steps import Event, Step
from jobs.states import PENDING, Outcome, Priority, State

__all__ = [
    "PENDING",
    "Attempt",
    "Dependency",
    "Event",
    "HookCall",
    "Job",
    "Limiter",
    "Line",
    "Outcome",
    "PausedQueue",
    "Priority",
    "Queue",
    "Schedule",
    "ScheduleState",
    "State",
    "Step",
]
