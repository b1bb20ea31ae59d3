"""The fair keys and order keys with the most jobs. The cost grows only with the number of queues."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from jobs import overview
from jobs.models import Job, Priority, State
from jobs.models.job import IN_A_LINE, order_line
from jobs.operating import holds
from seawall.formatting import number
from seawall.interfaces.backlogs import MAX_COUNTED, Backlog

MAX_LISTED = 10
MAX_SAMPLES = 5


@dataclass(frozen=True)
class KeyBacklog:
    key: str
    count: int
    capped: bool
    queue: str = ""  # Only of a fair key.
    holder: Job | None = None  # Only of an order key, and not while all its jobs are delayed.

    @property
    def depth(self) -> str:
        return number(self.count, self.capped)


@dataclass(frozen=True)
class KeyBacklogs:
    fair_keys: list[KeyBacklog]
    order_keys: list[KeyBacklog]
    incomplete: bool  # Whether there were keys that it did not look at.


INCOMPLETE = "There are too many jobs to look at every key, so a larger backlog may be missing."


def largest(queues: Iterable[Backlog], most: int = MAX_COUNTED) -> KeyBacklogs:
    """A fair key's queued jobs are counted, and an order key's unfinished ones. A count stops at `most`."""
    fair: Counter[tuple[str, str]] = Counter()
    incomplete = False
    for queue in (each.name for each in queues if each.depth[State.QUEUED]):
        for priority in Priority:
            queued = Job.objects.filter(state=State.QUEUED, queue=queue, priority=priority)
            tally = overview.count_each(queued, ("fair_key", "run_at", "id"), most, samples=MAX_SAMPLES)
            fair.update({(queue, key): count for key, count in tally.counts.items()})
            incomplete |= tally.cut
    # Every debounce line sorts before the order lines.
    in_lines, prefix = Job.objects.filter(IN_A_LINE), order_line("")
    ordered = overview.count_each(
        in_lines, ("line", "place"), most, after=prefix.strip(), samples=MAX_SAMPLES
    )
    return KeyBacklogs(
        fair_keys=[
            KeyBacklog(key, min(count, most), count > most, queue)
            for (queue, key), count in fair.most_common(MAX_LISTED)
        ],
        order_keys=[
            KeyBacklog(line.removeprefix(prefix), min(count, most), count > most, holder=holds.first_in(line))
            for line, count in ordered.counts.most_common(MAX_LISTED)
            if count > 1
        ],
        incomplete=incomplete or ordered.cut,
    )
