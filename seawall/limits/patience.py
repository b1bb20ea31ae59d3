"""Learns how long the callers of one thing wait for it, from the ages at which they give up."""

import math
from collections import deque
from statistics import median

MEMORY = 30.0  # Seconds for which an observation counts.
MIN_SAMPLES = 3
MIN_PROOF = 5.0  # Seconds in which patient callers can show themselves, before anybody is sent away.


class Patience:
    """Times are monotonic seconds. It has no lock, because a lost update only delays an estimate."""

    def __init__(self) -> None:
        self._takes = 0.0  # A moving average of how long the work itself takes.
        self._ages: deque[float] = deque(maxlen=16)
        self._usual = self._longest = self._longest_at = 0.0
        self._known_until = self._patient_until = -math.inf
        # Callers have been giving up, with no long pause, from the first to the second.
        self._spell_from = self._spell_to = -math.inf

    def is_known(self, now: float) -> bool:
        """Until callers are seen to give up, all are taken to be patient."""
        return now <= self._known_until and len(self._ages) >= MIN_SAMPLES

    def finished(self, now: float, waited: float, ran: float) -> None:
        self._takes += (ran - self._takes) / 5 if self._takes else ran
        if self.is_known(now):
            self.note_still_here(now, waited + ran)

    def gave_up(self, now: float, age: float) -> None:
        if age <= self._takes:
            return  # No order of service could have helped this caller.
        if now > self._known_until:
            self._ages.clear()
        if not self._ages or age >= self._longest or now > self._longest_at + MEMORY:
            self._longest, self._longest_at = age, now
        self._ages.append(age)
        self._usual = median(self._ages.copy() or [age])
        self._known_until = now + max(MEMORY, 2 * age)
        if not self._is_in_spell(now):
            self._spell_from = now
        self._spell_to = now

    def note_still_here(self, now: float, age: float) -> bool:
        """Whether a caller of this age has outlasted all who gave up, which shows that some are patient."""
        if age <= 1.25 * self._longest + 0.1:
            return False
        self._patient_until = now + MEMORY
        return True

    def is_at_risk(self, waited: float) -> bool:
        """Whether the usual caller has used half of the time that it can spare."""
        return waited > self._slack(self._usual) / 2

    def is_late(self, waited: float) -> bool:
        """Whether work that starts now would end after even the slowest to give up has left."""
        return waited > self._slack(self._longest)

    def is_universal(self, now: float) -> bool:
        """Whether callers keep giving up, and none has been more patient though there was time to show it.

        Many that leave at one moment, as when a proxy restarts, say nothing about those who come later.
        """
        is_proved = self._spell_to - self._spell_from > max(MIN_PROOF, 3 * self._longest)
        return is_proved and self._is_in_spell(now) and now > self._patient_until

    def _is_in_spell(self, now: float) -> bool:
        return now < self._spell_to + 1 + 4 * self._longest

    def _slack(self, patience: float) -> float:
        return max(patience / 10, patience - 1.25 * self._takes)
