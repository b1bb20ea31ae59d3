from django.db import models


class State(models.TextChoices):
    """The state of a delivery."""

    PENDING = "pending"
    RUNNING = "running"
    DELIVERED = "delivered"
    FAILED = "failed"
    UNKNOWN = "unknown"  # It may have been processed, and sending it again could do it twice.
    CANCELLED = "cancelled"


class Outcome(models.TextChoices):
    """What one attempt shows about whether the upstream processed the write."""

    SENDING = "sending"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    NOT_PROCESSED = "not_processed", "Not processed"
    UNCERTAIN = "uncertain"


class TurnState(models.TextChoices):
    """The state of a delivery in the line of one order key. Queries rely on how these words sort."""

    WAITING = "waiting"
    HOLDING = "holding"
    DONE = "done"


OPEN = frozenset({State.PENDING, State.RUNNING})
CLOSED = frozenset({State.DELIVERED, State.FAILED, State.CANCELLED})  # These hold no order key.
# The states that allow each manual action. A running delivery is already on the wire, so none applies.
CANCELLABLE = (State.PENDING, State.FAILED)
REPLAYABLE = (State.FAILED, State.CANCELLED)
SETTLEABLE = (State.UNKNOWN,)
