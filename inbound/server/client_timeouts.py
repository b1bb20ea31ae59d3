"""How long to wait for a client that sends or reads slowly."""

MIN_RATE = 1024  # Bytes a second.


class ClientTimeout:
    """A time budget that waiting uses up and transferred bytes refill, so a trickle times out too."""

    def __init__(self, timeout: float) -> None:
        self._max = self.left = timeout

    def record(self, waited: float, moved: int) -> None:
        self.left = min(self._max, self.left - waited + moved / MIN_RATE)
