from jobs import job
from jobs.maintenance.pruning import prune


@job(name="jobs.prune", every="5m", retries=0)
def prune_finished_jobs() -> None:
    prune()
