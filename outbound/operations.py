"""What operators can do to upstreams. The admin, the commands and the REST API call these."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from outbound import faults
from outbound.breaker import shared
from outbound.breaker.circuits import circuits
from outbound.clients import policy_of
from outbound.models import Steering
from outbound.operator_overrides import TOPIC, Decisions, Mode, decisions_in, operator_overrides
from outbound.retry_policy import is_failure
from seawall.config import config
from seawall.config.validation import validate
from seawall.errors import SeawallError
from seawall.interfaces import operators
from seawall.redis import RedisDown, pubsub

__all__ = [
    "Mode",
    "Refused",
    "capacity",
    "checked_fault",
    "clear_fault",
    "force_open",
    "is_failure",
    "is_open_here",
    "observe",
    "reset",
    "set_fault",
    "upstream",
    "upstreams",
]

MAX_FAULT_DURATION = 24 * 3600


class Refused(SeawallError):
    """The configuration does not allow this, or it would have no effect."""


def upstreams() -> list[dict[str, Any]]:
    decided = {row.upstream: decisions_in(row) for row in Steering.objects.all()}
    return [_describe(name, decided.get(name, Decisions())) for name in sorted(config().upstreams)]


def upstream(name: str) -> dict[str, Any]:
    policy_of(name)
    row = Steering.objects.filter(pk=name).first()
    return _describe(name, decisions_in(row) if row else Decisions())


def is_open_here(name: str) -> bool:
    """Whether this process's own circuit is open, which is known without Redis."""
    return circuits().is_open(name)


def capacity(name: str) -> float:
    """How many calls at once this process may make now. An open circuit allows none, and then one probe."""
    policy = policy_of(name)
    if "breaker" in policy.pipeline:
        mode = operator_overrides().of(name).mode
        if mode is Mode.FORCED_OPEN:
            return 0
        if policy.breaker and not policy.breaker.observe_only and mode is not Mode.OBSERVE_ONLY:
            circuit = circuits().of(name, name, policy.breaker)
            if circuit.state != "closed":
                return 0 if circuit.refusing else 1
    return ("limit" in policy.pipeline and policy.max_concurrency) or math.inf


def force_open(name: str, actor: str) -> dict[str, Any]:
    if "breaker" not in policy_of(name).pipeline:
        raise Refused(f"The pipeline of {name} has no breaker stage, so no call would be refused.")
    return _override(name, actor, "upstreams.open", mode=Mode.FORCED_OPEN)


def observe(name: str, actor: str) -> dict[str, Any]:
    return _override(name, actor, "upstreams.observe", mode=Mode.OBSERVE_ONLY)


def reset(name: str, actor: str) -> dict[str, Any]:
    if breaker := policy_of(name).breaker:
        with suppress(RedisDown):  # The row tells each process too.
            shared.exchange(name, breaker, shared.Action.RESET)
    return _override(name, actor, "upstreams.reset", mode=Mode.AUTOMATIC, resets=F("resets") + 1)


def checked_fault(name: str, options: Mapping[str, Any], duration: float) -> faults.Fault:
    policy_of(name)
    if not config().upstreams[name].allow_faults:
        raise Refused(
            f"Faults are not allowed. Set allow_faults = true under [upstreams.{name}], and restart."
        )
    if not 0 < duration <= MAX_FAULT_DURATION:
        raise Refused("A fault must last longer than 0 s, and 24 hours at most.")
    return validate(faults.Fault, options, source="this fault")


def set_fault(name: str, options: Mapping[str, Any], duration: float, actor: str) -> dict[str, Any]:
    fault = checked_fault(name, options, duration)
    until = timezone.now() + timedelta(seconds=duration)
    return _override(
        name, actor, "faults.set", f": {fault}", fault=fault.model_dump(mode="json"), fault_until=until
    )


def clear_fault(name: str, actor: str) -> dict[str, Any]:
    return _override(name, actor, "faults.clear", fault=None, fault_until=None)


def _override(name: str, actor: str, action: str, detail: str = "", **changes: Any) -> dict[str, Any]:
    policy_of(name)
    with transaction.atomic():
        Steering.objects.get_or_create(pk=name)
        Steering.objects.filter(pk=name).update(**changes)
        operators.record(actor, action, name + detail)
        transaction.on_commit(_announce)
    return upstream(name)


def _announce() -> None:
    with suppress(RedisDown):  # Without Redis, processes read the rows more often.
        pubsub().publish(TOPIC, b"")


def _describe(name: str, decided: Decisions) -> dict[str, Any]:
    policy = config().upstreams[name]
    view = None
    if policy.breaker:
        with suppress(RedisDown):
            view = shared.exchange(name, policy.breaker)
    mode = decided.mode
    if mode is Mode.AUTOMATIC and policy.breaker and policy.breaker.observe_only:
        mode = Mode.OBSERVE_ONLY
    if "breaker" not in policy.pipeline:
        circuit = "off"
    elif mode is Mode.FORCED_OPEN or (view and view.open):
        circuit = "open"
    else:
        circuit = "closed" if view else "unknown" if policy.breaker else "off"
    fault = faults.active(decided.fault, decided.fault_until) if policy.allow_faults else None
    return {
        "name": name,
        "url": policy.url,
        "circuit": circuit,
        "mode": mode.value,
        "calls": view.counts.calls if view else None,
        "failures": view.counts.failures if view else None,
        "fault": str(fault) if fault else None,
        "fault_ends_in": round(decided.fault_until - timezone.now().timestamp()) if fault else None,
    }
