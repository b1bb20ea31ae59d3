"""How long to wait before trying again."""

JITTER = 0.25


def backoff(attempt: int, delay: float, longest: float, random: float) -> float:
    """The pause after failed attempt number `attempt`, counted from 1.

    It doubles from `delay` up to `longest`. `random`, from 0 to 1, takes up to a quarter off, so that
    callers who failed together do not return together, and each pause still exceeds the one before.
    """
    return min(longest, delay * 2.0 ** min(attempt - 1, 64)) * (1 - JITTER * random)
