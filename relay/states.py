from django.db import models


class State(models.TextChoices):
    """Where a delivery stands."""

    PENDING = "pending"
    RUNNING = "running"
    DELIVERED = "delivered"
    FAILED = "failed"
    UNKNOWN = "unknown"  # It may have been processed, and sending it again could do it twice.
    CANCELLED = "cancelled"


class Outcome(models.TextChoices):
    """What one attempt tells us about the upstream's side."""

    SENDING = "sending"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    NOT_PROCESSED = "not_processed", "Not processed"
    UNCERTAIN = "uncertain"


class TurnState(models.TextChoices):
    """Where a delivery stands in the line of one order key."""

    WAITING = "waiting"
    HOLDING = "holding"
    DONE = "done"


OPEN = frozenset({State.PENDING, State.RUNNING})
# What a person may do. A running delivery cannot be cancelled: its bytes have left.
CANCELLABLE = (State.PENDING, State.FAILED)
REPLAYABLE = (State.FAILED, State.CANCELLED)
SETTLEABLE = (State.UNKNOWN,)
