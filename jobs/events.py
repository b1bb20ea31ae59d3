from logging import DEBUG, ERROR, WARNING

from seawall.telemetry.events import Event

_BY_JOB = ("job",)

enqueued = Event("jobs.enqueued", "{job} {id} is enqueued", DEBUG, _BY_JOB)
debounced = Event("jobs.debounced", "{job} {id} takes the arguments of a later enqueue", DEBUG, _BY_JOB)
refused = Event("jobs.refused", "The queue {queue} is full, so {count} jobs are refused", WARNING, ("queue",))
ran = Event("jobs.ran", "{job} {id} ran for {seconds:.3f} s", DEBUG, _BY_JOB, timed_by=_BY_JOB)
succeeded = Event("jobs.succeeded", "{job} {id} succeeded in attempt {attempt}", DEBUG, _BY_JOB)
snoozed = Event("jobs.snoozed", "{job} {id} snoozes for {delay:.3g} s", DEBUG, _BY_JOB)
put_back = Event("jobs.put_back", "{job} {id} is stopped by a shutdown, and runs again", WARNING, _BY_JOB)
retrying = Event(
    "jobs.retrying",
    "{job} {id} failed in attempt {attempt}; next in {delay:.1f} s: {error}",
    WARNING,
    _BY_JOB,
)
rescued = Event("jobs.rescued", "{job} {id} crashed in attempt {attempt} and runs again", WARNING, _BY_JOB)
failed = Event("jobs.failed", "{job} {id} failed for good in attempt {attempt}: {error}", ERROR, _BY_JOB)
cancelled = Event("jobs.cancelled", "{job} {id} is cancelled", labels=_BY_JOB)
retried = Event("jobs.retried", "{job} {id} is retried on request", labels=_BY_JOB)
superseded = Event(
    "jobs.superseded",
    "{job} {id} lost its claim, so the end of attempt {attempt} is dropped",
    WARNING,
    _BY_JOB,
)
result_dropped = Event("jobs.result_dropped", "The result of {job} {id} is not kept: {why}", WARNING, _BY_JOB)
unknown = Event("jobs.unknown", "This worker has no job {job}; {id} waits for one that has", WARNING)
killed = Event("jobs.killed", "Killed process {pid}, whose job {id} ignored {ignored}", WARNING)
programs_left = Event("jobs.programs_left", "Cannot end these programs of a job: {pids}", WARNING)
emitted = Event("jobs.emitted", "The event {event} is emitted", DEBUG)
paused = Event("jobs.paused", "The queue {queue} is paused")
resumed = Event("jobs.resumed", "The queue {queue} is resumed")
hook_failed = Event("jobs.hook_failed", "An {hook} hook of {job} {id} raised", ERROR, _BY_JOB)

broker_lost = Event("jobs.broker_lost", "The broker does not answer ({error}); jobs wait as rows", WARNING)
pruned = Event("jobs.pruned", "Deleted {count} finished jobs")
sidecar_died = Event("jobs.sidecar_died", "The {name} exited with status {status}, and starts again", ERROR)
maintenance_failed = Event(
    "jobs.upkeep_failed", "Cannot {duty}, and will keep trying: {error}", ERROR, ("duty",)
)
