"""A deploy sends SIGTERM to a busy web process and a busy worker, and SIGKILL seven seconds later."""

from project.drill.batches import Batch
from project.drill.counts import Count, DrillError
from project.drill.side import Side
from project.drill.traffic import at_fixed_rate, failed, in_background, in_parallel, wait_until

GRACE = 7
IN_PROGRESS, LATE = 5, 20


def run(side: Side) -> list[Count]:
    web, batch = side.web, Batch(side, "stopped", jobs=1, each_takes=GRACE + 2)
    worker = side.worker()
    batch.wait_until_begun(1)
    slow = in_background(lambda: in_parallel(lambda _: web.request("slow-page/2"), range(IN_PROGRESS)))
    if not wait_until(10, lambda: side.journal_count("slow page began") == IN_PROGRESS):
        raise DrillError("The slow requests did not begin in 10 s.")

    old = [web.process, worker]
    for process in old:
        process.terminate()
    # A load balancer needs a moment to notice, and sends requests meanwhile.
    late = in_background(
        lambda: at_fixed_rate(lambda: web.request("other-page", timeout=GRACE), times=LATE, over=1)
    )
    wait_until(GRACE, lambda: all(process.has_exited() for process in old))
    killed = sum(not process.has_exited() for process in old)
    for process in old:
        side.kill(process)

    side.worker()
    return [
        Count(f"requests in progress that failed, of {IN_PROGRESS}", failed(slow.result()), at_most=0),
        Count(f"requests in the next second that failed, of {LATE}", failed(late.result()), at_most=0),
        Count("processes that had to be killed, of 2", killed, at_most=0),
        *batch.outcome(),
    ]
