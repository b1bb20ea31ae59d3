"""What waits in one queue of jobs, or for one upstream."""

from dataclasses import dataclass
from datetime import datetime

from seawall.formatting import number, span

MAX_COUNTED = 10_000


@dataclass(frozen=True)
class Backlog:
    name: str
    paused_at: datetime | None
    depth: dict[str, int]  # How many rows are in each state that is counted.
    capped: list[str]  # The states in which counting stopped early, so that there may be more.
    oldest_due_age: float | None  # In seconds, since it became due.

    @property
    def paused(self) -> bool:
        return self.paused_at is not None

    @property
    def failed(self) -> int:
        return self.depth["failed"]

    @property
    def depths(self) -> dict[str, str]:
        """Each count as text, by its state."""
        return {state: number(count, state in self.capped) for state, count in self.depth.items()}

    @property
    def oldest(self) -> str | None:
        return None if self.oldest_due_age is None else span(self.oldest_due_age)
