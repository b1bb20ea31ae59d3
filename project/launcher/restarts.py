"""The backoff for restarting a process that has died."""

from dataclasses import dataclass

STEADY_AFTER = 30
MAX_CRASHES = 5
FIRST_DELAY = 0.2


@dataclass
class Crashes:
    """Counts consecutive crashes. Running for `STEADY_AFTER` seconds resets the count."""

    count: int = 0

    def record(self, lifetime: float) -> float | None:
        """Seconds to wait before the next start, or None to give up."""
        self.count = 1 if lifetime >= STEADY_AFTER else self.count + 1
        return FIRST_DELAY * 2.0 ** (self.count - 1) if self.count < MAX_CRASHES else None
