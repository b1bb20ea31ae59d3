import asyncio
import hashlib
from concurrent.futures import Future
from contextlib import suppress

from requests import Response

from outbound import events
from outbound.breaker.circuit import UNCOUNTED, Circuit, Ticket
from outbound.breaker.circuits import circuits
from outbound.causes import Phase
from outbound.config import BreakerConfig
from outbound.errors import AttemptTimeout, CircuitOpen, ConnectionFailed
from outbound.operating.operator_overrides import Mode, overrides_of
from outbound.pipeline.call import AsyncSend, Call
from outbound.pipeline.retry_policy import is_failure
from seawall import Cancelled, cancellation

# How long to tell callers to stay away from a circuit that only an operator can close.
FORCED_RETRY_AFTER = 5.0
# How long others wait for a probe that has no timeout of its own.
MAX_PROBE_DURATION = 60.0


async def breaker(call: Call, send: AsyncSend) -> Response:
    """Refuses attempts while the upstream's circuit is open, and tells the circuit how the others went."""
    policy = call.client.policy
    mode = (await overrides_of(call.client.name, call.io)).mode if call.at_home else Mode.AUTOMATIC
    if mode is Mode.FORCED_OPEN:
        events.refused(upstream=call.client.name, why="circuit_open")
        raise CircuitOpen(
            f"An operator has opened the circuit of {call.client.name}.", retry_after=FORCED_RETRY_AFTER
        )
    if policy.breaker is None:
        return await send(call)
    circuit = await _circuit(call, policy.breaker)
    cancellation.check()  # Time that ran out before the attempt is no failure of the upstream.
    try:
        ticket = circuit.admit_if_closed() or await _admit(call, circuit)
    except CircuitOpen:
        if mode is not Mode.OBSERVE_ONLY and not policy.breaker.observe_only:
            events.refused(upstream=call.client.name, why="circuit_open")
            raise
        ticket = UNCOUNTED
    failed: bool | None = None  # Stays None when the attempt says nothing about the upstream.
    try:
        response = await send(call)
        if call.options.count_errors or not is_failure(response.status_code):
            failed = is_failure(response.status_code)
        return response
    except (ConnectionFailed, AttemptTimeout):
        failed = True
        raise
    except Cancelled:
        ran_out = call.total is not None and call.total.reason and not call.caller_stopped
        if ran_out and call.progress.phase is not Phase.QUEUE:
            failed = True
        raise
    finally:
        if failed and not call.at_home and not call.progress.phase.is_connecting:
            failed = _blame_url(call, circuit)
        circuit.report(ticket, failed)


def _blame_url(call: Call, circuit: Circuit) -> bool | None:
    """Many parties may share an undeclared host, so a URL that fails there gets a circuit of its own.

    Returns what to report to `circuit`. A host is to blame only while none of its URLs succeeds, and
    only once for each URL, however many calls to that URL were in flight together.
    """
    if circuit.name == (name := _url_name(call)):
        return True
    own, is_new = circuits().of_url(circuit, name)
    with suppress(CircuitOpen):
        own.report(own.admit_if_closed() or UNCOUNTED, True)
    return True if is_new and not circuit.has_successes else None


async def _circuit(call: Call, config: BreakerConfig) -> Circuit:
    client, known, name = call.client, circuits.value, _name(call)
    if known and not call.at_home and (own := known.find_url(_url_name(call))):
        return own
    return (known and known.find(name)) or await call.io.shared_io(
        _new_circuit, client.name, name, config, call.at_home
    )


def _name(call: Call) -> str:
    """Each upstream's policy judges the other hosts that it leads to by its own rule."""
    is_foreign = call.client.upstream and not call.at_home
    return f"{call.target} (from {call.client.name})" if is_foreign else call.target


def _url_name(call: Call) -> str:
    """A digest stands for the URL, because the name is logged and a webhook's URL is a secret."""
    digest = hashlib.sha256(str(call.request.url).encode(errors="replace")).hexdigest()
    return f"URL {digest[:12]} at {_name(call)}"


def _new_circuit(upstream: str, name: str, config: BreakerConfig, declared: bool) -> Circuit:
    return circuits().of(upstream, name, config, declared)


async def _admit(call: Call, circuit: Circuit) -> Ticket:
    """The attempt that may be the probe asks Redis."""
    admitted: Future[Ticket] = Future()

    def admit() -> Ticket:
        admitted.set_result(circuit.admit(probe_for=call.policy.attempt_timeout or MAX_PROBE_DURATION))
        return admitted.result()

    try:
        return await call.io.io(admit)
    except asyncio.CancelledError:  # Give up the right to probe, so that another caller can.
        admitted.add_done_callback(lambda _: circuit.report(admitted.result(), None))
        raise
