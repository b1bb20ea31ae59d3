"""The circuits of this process, and the thread that keeps them in step with the other processes'."""

import atexit
import threading
from collections import OrderedDict

from outbound.breaker.circuit import Circuit
from outbound.breaker.shared import TOPIC
from outbound.config import BreakerConfig
from seawall.processes.state import per_process, start_thread
from seawall.redis import pubsub, redis_client

MAX_HOSTS = MAX_URLS = 256
# The pause between two exchanges with Redis. News of an open circuit takes at most two of these.
SYNC_PAUSE = 0.05


class Circuits:
    """One for each address of an upstream, one for each other host that was called recently, and one for
    each URL of those hosts that has failed recently.
    """

    def __init__(self) -> None:
        self._upstreams: dict[str, Circuit] = {}
        self._hosts: OrderedDict[str, Circuit] = OrderedDict()
        self._urls: OrderedDict[str, Circuit] = OrderedDict()
        self._due: set[Circuit] = set()
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._closed = threading.Event()
        self._alone = redis_client().client is None
        if not self._alone:
            pubsub().subscribe(TOPIC, self._hear, on_gap=self._doubt_all)
            start_thread("circuits", self._run)

    def find(self, target: str) -> Circuit | None:
        if known := self._upstreams.get(target):
            return known
        with self._lock:
            if known := self._hosts.get(target):
                self._hosts.move_to_end(target)
            return known

    def of(self, upstream: str, target: str, config: BreakerConfig, declared: bool = True) -> Circuit:
        if known := self.find(target):
            return known
        new = Circuit(upstream, target, config, self._wake)
        # A process that has just started must not call an upstream whose circuit the others have opened.
        new.sync()
        with self._lock:
            circuit = (self._upstreams if declared else self._hosts).setdefault(target, new)
            if len(self._hosts) > MAX_HOSTS:
                self._hosts.popitem(last=False)
        self._wake(circuit)  # A change may have been published before this circuit was registered.
        return circuit

    def find_url(self, name: str) -> Circuit | None:
        with self._lock:
            if known := self._urls.get(name):
                self._urls.move_to_end(name)
            return known

    def of_url(self, host: Circuit, name: str) -> tuple[Circuit, bool]:
        """The URL's circuit, and whether it is new. A new one hears from Redis after its first report."""
        new = Circuit(host.upstream, name, host.config, self._wake)
        with self._lock:
            circuit = self._urls.setdefault(name, new)
            if len(self._urls) > MAX_URLS:
                self._urls.popitem(last=False)
        return circuit, circuit is new

    def is_open(self, upstream: str) -> bool:
        circuit = self._upstreams.get(upstream)
        return circuit is not None and circuit.state != "closed"

    def reset(self, upstream: str) -> None:
        for circuit in list(self._upstreams.values()):
            if circuit.upstream == upstream:
                circuit.reset()

    def sync(self) -> None:
        with self._lock:
            due, self._due = self._due, set()
        for circuit in due:
            circuit.sync()

    def close(self) -> None:
        self._closed.set()
        self._woken.set()

    def _wake(self, circuit: Circuit) -> None:
        if not self._alone:
            with self._lock:
                self._due.add(circuit)
            if not self._woken.is_set():
                self._woken.set()

    def _hear(self, payload: bytes) -> None:
        name = payload.decode()
        if circuit := self._upstreams.get(name) or self._hosts.get(name) or self._urls.get(name):
            self._wake(circuit)

    def _doubt_all(self) -> None:
        with self._lock:
            self._due.update(self._upstreams.values(), self._hosts.values(), self._urls.values())
        self._woken.set()

    def _run(self) -> None:
        while self._woken.wait() and not self._closed.is_set():
            self._woken.clear()
            self.sync()
            if self._closed.wait(SYNC_PAUSE):
                return


circuits = per_process(Circuits)


@atexit.register
def _flush() -> None:
    if circuits.value is not None:
        circuits.value.sync()
