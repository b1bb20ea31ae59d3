"""What operators can do to upstreams. The admin, the commands and the REST API call these."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import compress
from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from outbound import causes
from outbound.breaker import shared
from outbound.breaker.circuits import circuits
from outbound.config import Policy, config
from outbound.models import Steering
from outbound.operating import faults, outcomes
from outbound.operating.operator_overrides import TOPIC, Decisions, Mode, decisions_in, overrides_of
from outbound.pipeline.retry_policy import is_error, is_failure
from outbound.upstream.addresses import Address
from outbound.upstream.client import clients, policy_of
from seawall import operators
from seawall.cancellation.io_modes import SYNC
from seawall.config.effective import HIDDEN
from seawall.config.validation import validate
from seawall.errors import SeawallError
from seawall.redis import RedisDown, Script, pubsub, redis_client

__all__ = [
    "Mode",
    "Refused",
    "capacity",
    "checked_fault",
    "clear_fault",
    "force_open",
    "has_fallback_left",
    "is_error",
    "is_failure",
    "is_open_here",
    "observe",
    "refusing",
    "reset",
    "set_fault",
    "upstream",
    "upstreams",
]

MAX_FAULT_DURATION = 24 * 3600

_KEYS_AT_ONCE = 500
_HAVE = Script("""
local found = {}
for i, key in ipairs(KEYS) do
    found[i] = ARGV[1] == '' and redis.call('EXISTS', key) or redis.call('HEXISTS', key, ARGV[1])
end
return found
""")
_UNUSED = shared.View(b"", open=False, wait=0, counts=shared.NOTHING, granted=False)


class Refused(SeawallError):
    """The configuration does not allow this, or it would have no effect."""


def upstreams() -> list[dict[str, Any]]:
    decided, names = _decisions(), sorted(config().upstreams)
    try:  # Redis is asked about each upstream only if it has something on it.
        idle = set(names) - _in_redis(names, shared.key_of) - _in_redis(names, outcomes.key_of)
    except RedisDown:
        idle = set()
    return [_describe(name, decided.get(name, Decisions()), is_idle=name in idle) for name in names]


def refusing(among: Iterable[str]) -> list[dict[str, Any]]:
    """Those of these upstreams whose circuit is open, and not only observed."""
    if not (names := sorted(among)):
        return []
    decided, opened = _decisions(), set()
    with suppress(RedisDown):  # Without Redis, each process has only its own circuits.
        opened = _in_redis(names, shared.key_of, "open_until")
    suspects = (name for name in names if name in opened or name in decided or is_open_here(name))
    return [
        each
        for each in (_describe(name, decided.get(name, Decisions())) for name in suspects)
        if each["mode"] != Mode.OBSERVE_ONLY and (each["circuit"] == "open" or is_open_here(each["name"]))
    ]


def upstream(name: str) -> dict[str, Any]:
    policy_of(name)
    row = Steering.objects.filter(pk=name).first()
    return _describe(name, decisions_in(row) if row else Decisions())


def is_open_here(name: str) -> bool:
    """Whether this process's own circuit is open, which is known without Redis."""
    return circuits().is_open(name)


def has_fallback_left(upstream: Mapping[str, Any]) -> bool:
    """Whether calls have somewhere to go while the circuit of the upstream's first address is open."""
    return any(
        each["circuit"] != "open" and not circuits().is_open(address.circuit)
        for each, address in zip(upstream["fallbacks"], _addresses(upstream["name"])[1:], strict=True)
    )


def capacity(name: str) -> float:
    """How many calls at once this process may make now. An open circuit allows none, and then one probe."""
    policy = policy_of(name)
    if "breaker" in policy.pipeline:
        mode = SYNC.run(overrides_of(name, SYNC)).mode
        if mode is Mode.FORCED_OPEN:
            return 0
        if policy.breaker and not policy.breaker.observe_only and mode is not Mode.OBSERVE_ONLY:
            each = [circuits().of(name, address.circuit, policy.breaker) for address in _addresses(name)]
            if all(circuit.state != "closed" for circuit in each):
                return 0 if all(circuit.refusing for circuit in each) else 1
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
            for address in _addresses(name):
                shared.exchange(address.circuit, breaker, shared.Action.RESET)
    if rate := clients().get(name).rate:
        rate.release()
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


def _addresses(name: str) -> list[Address]:
    addresses = clients().get(name).addresses
    return addresses.all if addresses else []


def _decisions() -> dict[str, Decisions]:
    return {row.upstream: decisions_in(row) for row in Steering.objects.all()}


def _in_redis(names: list[str], key_of: Callable[[str], str], field: str = "") -> set[str]:
    """Those that have a hash in Redis, or one with `field`. Raises `RedisDown`."""
    found: set[str] = set()
    for start in range(0, len(names), _KEYS_AT_ONCE):
        some = names[start : start + _KEYS_AT_ONCE]
        found.update(compress(some, redis_client().run(_HAVE, list(map(key_of, some)), [field])))
    return found


def _describe(name: str, decided: Decisions, *, is_idle: bool = False) -> dict[str, Any]:
    policy, mode = config().upstreams[name], decided.mode
    if mode is Mode.AUTOMATIC and policy.breaker and policy.breaker.observe_only:
        mode = Mode.OBSERVE_ONLY
    first, *fallbacks = (
        _describe_address(address, policy, mode, is_idle and address.circuit == name)
        for address in _addresses(name)
    )
    fault = faults.active(decided.fault, decided.fault_until) if policy.allow_faults else None
    failure, success_at, streak = latest = outcomes.latest(name, ask_redis=not is_idle)
    return {
        "name": name,
        "url": first["url"],
        "circuit": first["circuit"],
        "mode": mode.value,
        "calls": first["calls"],
        "failures": first["failures"],
        "fault": str(fault) if fault else None,
        "fault_ends_in": round(decided.fault_until - timezone.now().timestamp()) if fault else None,
        "failing": latest.failing,
        "successes_in_a_row": 0 if latest.failing else streak,
        "last_cause": causes.describe(failure.cause) if failure else None,
        "last_error": failure.message if failure else None,
        "last_failure_at": datetime.fromtimestamp(failure.at, UTC) if failure else None,
        "last_success_at": datetime.fromtimestamp(success_at, UTC) if success_at else None,
        "fallbacks": fallbacks,
    }


def _describe_address(address: Address, policy: Policy, mode: Mode, is_idle: bool) -> dict[str, Any]:
    view = None
    if policy.breaker:
        with suppress(RedisDown):
            view = _UNUSED if is_idle else shared.exchange(address.circuit, policy.breaker)
    if "breaker" not in policy.pipeline:
        circuit = "off"
    elif mode is Mode.FORCED_OPEN or (view and view.open):
        circuit = "open"
    else:
        circuit = "closed" if view else "unknown" if policy.breaker else "off"
    return {
        "url": HIDDEN if address.is_secret else address.base,
        "circuit": circuit,
        "calls": view.counts.calls if view else None,
        "failures": view.counts.failures if view else None,
    }
