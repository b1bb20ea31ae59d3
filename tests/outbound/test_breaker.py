import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from outbound import CircuitOpen, TotalTimeout, UpstreamError, session
from outbound.breaker import shared
from outbound.breaker.circuit import Circuit
from outbound.breaker.circuits import circuits
from outbound.config import BreakerConfig
from outbound.testing import Reply, Upstream
from seawall import Cancelled, cancellation
from seawall.redis import RedisDown
from tests.support.peer import Peer
from tests.support.waiting import eventually


def status(path="/"):
    try:
        return session("api").get(path).status_code
    except CircuitOpen:
        return "open"


@pytest.fixture(params=["with redis", "redis killed", "redis frozen", "no redis"])
def any_redis(request):
    if request.param == "with redis":
        request.getfixturevalue("redis")
    elif request.param != "no redis":
        server = request.getfixturevalue("own_redis")
        server.kill() if "killed" in request.param else server.freeze()


def test_four_calls_to_a_failing_upstream_reach_it_3_5_5_and_5_times(any_redis, upstream, configure):
    configure(
        retry={"retries": 2, "delay": 0.001},
        breaker={"failure_ratio": 0.5, "minimum_calls": 5, "open_for": 60},
    )
    upstream.script("/", Reply(500))
    assert [(status(), len(upstream.calls())) for _ in range(4)] == [
        (500, 3),
        ("open", 5),
        ("open", 5),
        ("open", 5),
    ]
    with pytest.raises(CircuitOpen) as raised:
        session("api").post("/")
    assert (raised.value.may_have_reached, 30 < raised.value.retry_after <= 60) == (False, True)


def test_one_probe_passes_and_closes_the_circuit(any_redis, upstream, configure):
    configure(retry=False, breaker={"minimum_calls": 1, "open_for": 0.2})
    gate = threading.Event()
    upstream.script("/", Reply(500), lambda request: gate.wait(20) and Reply(200))
    assert status() == 500
    with ThreadPoolExecutor() as pool:
        probe = pool.submit(eventually, lambda: status() == 200)
        eventually(lambda: len(upstream.calls()) == 2)
        assert {status() for _ in range(20)} == {"open"}
        gate.set()
        assert probe.result()
    assert status() == 200


def test_a_cancelled_probe_makes_way_for_another(redis, upstream, configure):
    configure(retry=False, attempt_timeout=25, breaker={"minimum_calls": 1, "open_for": 0.05})
    upstream.script("/", Reply(500), Reply(delay=60), Reply(200))
    status()
    while len(upstream.calls()) < 2:
        with suppress(Cancelled), cancellation.after(0.3):
            status()
    assert eventually(lambda: status() == 200)


def test_failures_mixed_with_successes_open_it_and_client_errors_do_not(upstream, configure):
    configure(retry=False, breaker={"failure_ratio": 0.3, "minimum_calls": 10})
    upstream.script("/", Reply(500))
    assert {status("/missing") for _ in range(10)} == {404}
    assert [status(path) for path in ["/", "/missing"] * 7][-2:] == [500, "open"]


def test_a_total_timeout_counts_as_a_failure(upstream, configure):
    configure(total_timeout=0.3, breaker={"minimum_calls": 1})
    upstream.script("/", Reply(delay=60))
    session("api", total_timeout=20).get("/warm")
    with pytest.raises(TotalTimeout):
        status()
    assert status() == "open"


def test_calls_are_not_serialised(upstream):
    together = threading.Barrier(20)
    upstream.script("/", lambda request: (together.wait(20) and None) or Reply())
    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(status, ["/"] * 20)) == {200}


def test_a_call_through_a_closed_circuit_never_asks_redis(redis, monkeypatch):
    status()
    askers, real = set(), shared.exchange
    monkeypatch.setattr(
        shared, "exchange", lambda *a, **k: askers.add(threading.current_thread().name) or real(*a, **k)
    )
    assert {status() for _ in range(50)} == {404}
    assert eventually(lambda: askers) == {"seawall-circuits"}


def test_an_observing_breaker_opens_but_refuses_nothing(upstream, configure):
    configure(retry=False, breaker={"minimum_calls": 1, "observe_only": True, "open_for": 60})
    upstream.script("/", Reply(500))
    assert [status(), status(), circuits()._upstreams["api"].state] == [500, 500, "open"]


SETUP = """
from outbound import CircuitOpen, session
from outbound.breaker.circuits import circuits

def status(path="/"):
    try:
        return session("api").get(path).status_code
    except CircuitOpen:
        return "open"

state = lambda: circuits()._upstreams["api"].state
"""


def test_eight_processes_open_probe_and_close_one_circuit(redis, redis_server, upstream, configure):
    settings = configure(retry=False, breaker={"open_for": 2, "window": 300})
    gate = threading.Event()
    upstream.script("/", Reply(500))
    upstream.script("/probe", lambda request: gate.wait(20) and Reply(200))
    with ExitStack() as stack:
        peers = [stack.enter_context(Peer(redis_server.url, settings)).send(SETUP) for _ in range(8)]
        for peer in peers:
            peer.answer()
        assert {peers[number % 8].ask("status()") for number in range(100)} == {500}
        eventually(lambda: {peer.ask("state()") for peer in peers} == {"open"})
        newcomer = circuits().of("api", "api", BreakerConfig(open_for=2, window=300))
        assert newcomer.state == "open"
        with ThreadPoolExecutor(8) as pool:
            refusals = [0] * 8

            def insist(number):
                while peers[number].ask("status('/probe')") == "open":
                    refusals[number] += bool(upstream.calls("/probe"))

            insisting = [pool.submit(insist, number) for number in range(8)]
            try:
                eventually(lambda: sum(count >= 20 for count in refusals) == 7, timeout=15)
                assert len(upstream.calls("/probe")) == 1
            finally:
                gate.set()
            assert [future.result(20) for future in insisting] == [None] * 8
        assert {peer.ask("state()") for peer in peers} == {"closed"}


def test_one_process_in_trouble_does_not_open_the_circuit_of_a_healthy_cluster(redis, upstream, configure):
    breaker = {"minimum_calls": 10, "window": 300}
    configure(retry=False, breaker=breaker)
    shared.exchange("api", BreakerConfig(**breaker), counts=shared.Counts(1000, 0))
    upstream.script("/", Reply(500))
    assert {status() for _ in range(20)} == {500}


def test_an_open_circuit_outlives_a_wipe_of_redis(redis, upstream, configure):
    configure(retry=False, breaker={"minimum_calls": 1, "open_for": 60})
    upstream.script("/", Reply(500))
    status()
    eventually(lambda: shared.exchange("api", BreakerConfig()).open)
    redis.flushall()
    circuits()._upstreams["api"].sync()
    assert status() == "open"


def lone_circuit(**config):
    """A circuit that talks to Redis only when the test says so."""
    return Circuit("api", "api", BreakerConfig(minimum_calls=1, **config), wake=lambda circuit: None)


def failing_with(error):
    def exchange(*arguments, **options):
        raise error

    return exchange


def test_a_caller_stopped_while_it_asks_to_probe_does_not_keep_the_circuit_open(monkeypatch):
    circuit = lone_circuit(open_for=1e-6)
    circuit.report(circuit.admit(1), failed=True)
    with monkeypatch.context() as patch:
        patch.setattr(shared, "exchange", failing_with(Cancelled()))
        with pytest.raises(Cancelled):
            circuit.admit(1)
    assert circuit.admit(1).probe


@pytest.mark.parametrize("opens", [True, False])
def test_a_change_that_redis_missed_is_told_again(redis, monkeypatch, opens):
    circuit = lone_circuit(open_for=60)
    circuit.report(circuit.admit(1), failed=True)
    if not opens:
        circuit.sync()
        circuit.reset()
    with monkeypatch.context() as patch:
        patch.setattr(shared, "exchange", failing_with(RedisDown()))
        circuit.sync()
    circuit.sync(), circuit.sync()
    assert (shared.exchange("api", circuit.config).open, circuit.state == "open") == (opens, opens)


def test_each_policy_judges_another_host_by_its_own_rule(other, configure):
    configure(retry=False, breaker={"minimum_calls": 1, "open_for": 60})
    other.script("/", Reply(500))
    assert [status(other.url), status(other.url), session().get(other.url).status_code] == [500, "open", 500]


def outcome_of(url, **options):
    try:
        return session().post(url, **options).status_code
    except UpstreamError as error:
        return error.cause


@pytest.mark.parametrize("paths", [5, 300])
def test_failing_urls_do_not_cut_off_the_rest_of_an_undeclared_host(redis, other, paths):
    other.script("*", lambda request: Reply(200 if int(request.target[1:]) % 5 else 500))
    outcomes = Counter(outcome_of(f"{other.url}/{number % paths}") for number in range(300))
    assert outcomes == {200: 240, 500: 60}


@pytest.mark.parametrize("reply", [Reply(500), Reply(reset=True), Reply(delay=60)])
def test_a_url_that_keeps_failing_is_cut_off_alone(other, configure, reply):
    configure(outbound={"retry": False, "breaker": {"minimum_calls": 3, "open_for": 60}})
    other.script("/", lambda request: reply if "s3cret" in request.target else Reply(200))
    bad, timeout = f"{other.url}/?hook=s3cret", 0.2 if reply.delay else None
    assert [outcome_of(bad, timeout=timeout) == "circuit_open" for _ in range(4)] == [False] * 3 + [True]
    assert outcome_of(f"{other.url}/?hook=another") == 200
    with pytest.raises(CircuitOpen, match=rf"^The circuit of URL \w+ at {other.url} is open.$"):
        session().post(bad)


def test_calls_to_one_url_that_fail_together_do_not_cut_off_its_host(other, configure):
    configure(outbound={"retry": False, "breaker": {"minimum_calls": 3, "open_for": 60}})
    together = threading.Barrier(4, timeout=30)
    other.script("/bad", lambda _: (together.wait(), Reply(500))[1])
    other.script("/good", Reply(200))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outcome_of, [f"{other.url}/bad"] * 4)) == [500] * 4
    assert [outcome_of(f"{other.url}/{path}") for path in ("bad", "good")] == ["circuit_open", 200]


def test_an_undeclared_host_is_cut_off_if_it_is_unreachable_or_all_its_urls_fail(other, configure):
    configure(outbound={"retry": False, "breaker": {"minimum_calls": 3, "open_for": 60}})
    other.script("*", Reply(503))
    assert [outcome_of(f"{other.url}/{number}") for number in range(4)] == [503] * 3 + ["circuit_open"]
    with Upstream() as gone:
        assert outcome_of(gone.url, headers={"Connection": "close"}) == 404
    assert [outcome_of(f"{gone.url}/{number}") for number in range(3)] == ["refused"] * 2 + ["circuit_open"]


class BreakerMachine(RuleBasedStateMachine):
    CONFIG = BreakerConfig(failure_ratio=0.5, minimum_calls=3, window=10, open_for=5)

    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.circuit = Circuit("api", "api", self.CONFIG, wake=lambda circuit: None, clock=lambda: self.now)
        self.era = 0
        self.opened_at = None
        self.in_flight, self.outcomes = [], []

    @rule(seconds=st.sampled_from([1, 5, 10]))
    def time_passes(self, seconds):
        self.now += seconds

    @rule()
    def admit(self):
        probing = any(ticket.probe for ticket, _ in self.in_flight)
        due = self.opened_at is None or (self.now >= self.opened_at + 5 and not probing)
        try:
            self.in_flight.append((ticket := self.circuit.admit(1), self.era))
        except CircuitOpen:
            assert not due
        else:
            assert (due, ticket.probe) == (True, self.opened_at is not None)

    @precondition(lambda self: self.in_flight)
    @rule(place=st.integers(0, 9), failed=st.sampled_from([True, True, False, None]))
    def report(self, place, failed):
        ticket, era = self.in_flight.pop(place % len(self.in_flight))
        self.circuit.report(ticket, failed)
        if failed is None or era != self.era:
            return
        self.outcomes = [*((at, it) for at, it in self.outcomes if self.now - at < 10), (self.now, failed)]
        failures = sum(it for _, it in self.outcomes)
        if ticket.probe or (failed and len(self.outcomes) >= 3 and 2 * failures >= len(self.outcomes)):
            self.opened_at, self.era, self.outcomes = self.now if failed else None, self.era + 1, []

    @invariant()
    def is_closed_exactly_when_the_model_is(self):
        assert (self.circuit.state == "closed") == (self.opened_at is None)


TestBreakerAgainstAModel = BreakerMachine.TestCase
