"""When a delivery is due, and how long it waits between attempts. No I/O happens here."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from django.utils.dateparse import parse_datetime

from outbound.config import UpstreamConfig
from relay.errors import BadHeader, Refusal
from seawall.config.values import DurationLike, seconds
from seawall.limits.backoff import backoff

MAX_DELAY = timedelta(days=366)
# A claimed delivery waits this many seconds at most for the upstream's rate limit, and is then queued again.
MAX_RATE_WAIT = 2.0
MAX_RETRY_AFTER = 3600

# Checked first, because the email date parser is lenient and ignores parts such as "PM" or "CET".
_HTTP_DATE = re.compile(
    r"([a-z]{3}, )?\d\d? [a-z]{3} [1-9]\d{3} \d\d:\d\d(:\d\d)? (GMT|UTC|[+-]\d\d[0-5]\d)",
    re.ASCII | re.IGNORECASE,
)


class When(NamedTuple):
    """The delay or the earliest time that a caller requested for a delivery."""

    delay: float = 0
    not_before: datetime | None = None

    def counted_from(self, now: datetime) -> datetime:
        return max(now + timedelta(seconds=self.delay), self.not_before or now)


NOW = When()


def requested_time(sent: Mapping[str, str], now: datetime) -> When:
    delay, not_before = sent.get("seawall-delay"), sent.get("seawall-not-before")
    if delay is not None and not_before is not None:
        raise BadHeader("Send Seawall-Delay or Seawall-Not-Before, not both.")
    header = "Seawall-Not-Before" if delay is None else "Seawall-Delay"
    try:
        return _checked(delay, None if not_before is None else _time(not_before), now)
    except ValueError as error:
        raise BadHeader(f"{header}: {error}.") from None


def chosen_time(delay: DurationLike | None, not_before: datetime | None, now: datetime) -> When:
    """Validate the `delay` and `not_before` arguments of `relay.deliver`."""
    if delay is not None and not_before is not None:
        raise Refusal("Give `delay` or `not_before`, not both.")
    if not_before is not None and not_before.utcoffset() is None:
        raise Refusal("`not_before` needs a time zone, such as that of django.utils.timezone.now().")
    try:
        return _checked(delay, not_before and not_before.astimezone(UTC), now)
    except ValueError as error:
        raise Refusal(f"`{'not_before' if delay is None else 'delay'}`: {error}.") from None


def _checked(delay: DurationLike | None, not_before: datetime | None, now: datetime) -> When:
    when = When(0 if delay is None else seconds(delay), not_before)
    if when.counted_from(now) > now + MAX_DELAY:
        raise ValueError(f"a delivery can be delayed by {MAX_DELAY.days} days at most")
    return when


def _time(text: str) -> datetime:
    text = text.strip()
    try:
        if re.fullmatch(r"[0-9]{9,10}(\.[0-9]+)?|0", text):
            return datetime.fromtimestamp(float(text), UTC)
        # Unix milliseconds could be misread as an ISO date without dashes.
        if len(text) <= 8 or not text.isdigit():
            dated = (
                parsedate_to_datetime(text) if _HTTP_DATE.fullmatch(text) else parse_datetime(text.upper())
            )
            if dated:  # A time without a zone is UTC, because a caller cannot know the project's zone.
                return dated.astimezone(UTC) if dated.tzinfo else dated.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError(
        f"{text!r:.60} is not a time; write ISO 8601 such as 2030-01-31T09:30Z, Unix seconds or an HTTP date"
    )


def longest_attempt(policy: UpstreamConfig) -> float:
    """The most seconds that an attempt can take, including its response. Infinite without a timeout."""
    total = policy.total_timeout or math.inf
    if policy.max_queue or policy.oauth2:  # `attempt_timeout` does not cover a wait for a place or a token.
        return total
    rate_wait = MAX_RATE_WAIT if "rate" in policy.stages else 0
    return min(total, ((policy.attempt_timeout or math.inf) + rate_wait) * (1 + len(policy.fallback_urls)))


def pause(failures: int, first: float, longest: float, retry_after: float | None, random: float) -> float:
    """Seconds until the next attempt: what the upstream's Retry-After says, or else the growing delay."""
    if retry_after is not None and retry_after >= first:  # "Retry-After: 0" would use up every attempt.
        return min(retry_after, MAX_RETRY_AFTER)
    return backoff(failures, first, max(first, longest), random)
