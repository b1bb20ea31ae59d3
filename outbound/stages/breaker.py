from requests import Response

from outbound import events
from outbound.breaker.circuit import UNCOUNTED
from outbound.breaker.circuits import circuits
from outbound.call import Call, Send
from outbound.errors import AttemptTimeout, CircuitOpen, ConnectionFailed
from outbound.operator_overrides import Mode, operator_overrides
from outbound.retry_policy import is_failure
from seawall import Cancelled, cancellation

# How long to tell callers to stay away from a circuit that only an operator can close.
FORCED_RETRY_AFTER = 5.0
# How long others wait for a probe that has no timeout of its own.
MAX_PROBE_DURATION = 60.0


def breaker(call: Call, send: Send) -> Response:
    """Refuses attempts while the upstream's circuit is open, and tells the circuit how the others went."""
    policy = call.client.policy
    mode = operator_overrides().of(call.client.name).mode if call.at_home else Mode.AUTOMATIC
    if mode is Mode.FORCED_OPEN:
        events.refused(upstream=call.client.name, why="circuit_open")
        raise CircuitOpen(
            f"An operator has opened the circuit of {call.target}.", retry_after=FORCED_RETRY_AFTER
        )
    if policy.breaker is None:
        return send(call)
    # Each upstream's policy judges the other hosts that it leads to by its own rule.
    own = call.at_home or call.client.origin is None
    name = call.target if own else f"{call.target} (from {call.client.name})"
    circuit = circuits().of(call.client.name, name, policy.breaker)
    cancellation.check()  # Time that ran out before the attempt is no failure of the upstream.
    try:
        ticket = circuit.admit(probe_for=call.policy.attempt_timeout or MAX_PROBE_DURATION)
    except CircuitOpen:
        if mode is not Mode.OBSERVE_ONLY and not policy.breaker.observe_only:
            events.refused(upstream=call.client.name, why="circuit_open")
            raise
        ticket = UNCOUNTED
    failed: bool | None = None  # Stays None when the attempt says nothing about the upstream.
    try:
        response = send(call)
        failed = is_failure(response.status_code)
        return response
    except (ConnectionFailed, AttemptTimeout):
        failed = True
        raise
    except Cancelled:
        if call.total is not None and call.total.reason and not call.caller_stopped:
            failed = True
        raise
    finally:
        circuit.report(ticket, failed)
