"""How long to wait for a client that sends or reads slowly."""

SLOWEST_RATE = 1024  # Bytes a second.


class ClientTimeout:
    """Waiting spends it and progress earns it back, so a trickle runs out as surely as a stall."""

    def __init__(self, timeout: float) -> None:
        self._most = self.left = timeout

    def record(self, waited: float, moved: int) -> None:
        self.left = min(self._most, self.left - waited + moved / SLOWEST_RATE)
