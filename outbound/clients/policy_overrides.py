"""The parts of a policy that one caller can change for its own calls."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, TypedDict

from outbound.config import Policy
from seawall.config.validation import validate
from seawall.config.values import DurationLike


class RetryOverrides(TypedDict, total=False):
    retries: int
    delay: DurationLike
    max_delay: DurationLike
    methods: Collection[str]
    statuses: Collection[int]
    budget: float | Literal[False]


class HedgeOverrides(TypedDict, total=False):
    delay: DurationLike
    hedges: int


class Overrides(TypedDict, total=False):
    retry: RetryOverrides | bool
    hedge: HedgeOverrides | bool
    total_timeout: DurationLike | Literal[False]
    attempt_timeout: DurationLike | Literal[False]
    max_response_size: int | str | Literal[False]
    honours_idempotency_key: bool
    public_only: bool


def overridden(policy: Policy, overrides: Mapping[str, Any]) -> Policy:
    """`policy` with `overrides` applied. Keys left out of a table keep their configured value."""
    if not overrides:
        return policy
    if unknown := overrides.keys() - Overrides.__annotations__.keys():
        known = ", ".join(Overrides.__annotations__)
        raise TypeError(f"{min(unknown)} cannot be set for one caller; these can: {known}.")
    values = dict(overrides)
    for name in ("retry", "hedge"):
        configured, given = getattr(policy, name), values.get(name)
        if configured is not None and (given is True or isinstance(given, Mapping)):
            values[name] = dict(configured) | ({} if given is True else dict(given))
    checked = validate(Policy, values, source="these call options")
    return policy.model_copy(update={name: getattr(checked, name) for name in values})


class Overridden:
    """One caller's overrides, which are checked once and not for each call."""

    def __init__(self, overrides: Mapping[str, Any]) -> None:
        self._overrides = overrides
        self._applied: tuple[Policy, Policy] | None = None

    def apply_to(self, configured: Policy) -> Policy:
        applied = self._applied
        if applied is None or applied[0] is not configured:
            applied = self._applied = configured, overridden(configured, self._overrides)
        return applied[1]
