"""Whatever an upstream does, a call ends at its deadline. benchmarks/ measures by how much it overruns."""

import socket
import ssl
import threading
import time
from contextlib import ExitStack

import psutil
import pytest
import requests
import trustme
from django.urls import path

import outbound
from outbound import AttemptTimeout, TotalTimeout, session
from outbound.testing import Reply, Upstream
from seawall import Cancelled, cancellation
from seawall.cancellation.scopes import Scope
from seawall.testing import recording
from tests.outbound.proxy import Proxy
from tests.support.waiting import eventually

LONG = "x" * 3000  # Dripped, this takes a minute.
DRIPS = {
    "silence": Reply(delay=60),
    "headers": Reply(drip_headers=0.02, headers={"X-Padding": LONG}),
    "body": Reply(body=LONG, drip_body=0.02),
    "body without a length": Reply(body=LONG, drip_body=0.02, headers={"Content-Length": None}),
}


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    authority = trustme.CA()
    authority.file = str(tmp_path_factory.mktemp("tls") / "ca.pem")
    authority.cert_pem.write_to_path(authority.file)
    return authority


def server_context(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.file)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture(params=["plain", "tls", "proxy", "tls through a proxy"])
def route(request, authority, configure, monkeypatch):
    """An upstream reached in one of four ways, with a 0.15 s attempt timeout."""
    with ExitStack() as stack:
        upstream = stack.enter_context(
            Upstream(server_context(authority) if "tls" in request.param else None)
        )
        proxy = stack.enter_context(Proxy())
        if "proxy" in request.param:
            monkeypatch.setenv("ALL_PROXY", proxy.url)
        configure(
            url=upstream.url, tls={"ca": authority.file}, retry=False, attempt_timeout=0.15, total_timeout=20
        )
        yield upstream
        assert bool(proxy.requests) == ("proxy" in request.param)


@pytest.mark.parametrize("drip", DRIPS)
def test_a_drip_is_a_timeout_and_never_a_truncated_200(route, drip):
    route.script("/", DRIPS[drip])
    route.script("/ok", Reply(body="ok"))
    assert session("api", attempt_timeout=10).get("/ok").text == "ok"
    with pytest.raises(AttemptTimeout):
        session("api").get("/")
    assert session("api", attempt_timeout=10).get("/ok").text == "ok"


def test_a_streamed_body_is_bounded_by_the_total_timeout(route):
    route.script("/", DRIPS["body without a length"])
    session("api", attempt_timeout=10).get("/warm")  # So that connecting takes none of the time.
    response = session("api", attempt_timeout=False, total_timeout=0.7).get("/", stream=True)
    with pytest.raises(TotalTimeout):
        list(response.iter_lines())
    with pytest.raises(TotalTimeout):
        _ = response.content


def test_when_every_answer_is_too_slow_the_total_timeout_error_comes_at_the_total_timeout(
    upstream, configure
):
    configure(attempt_timeout=0.2, total_timeout=0.7, retry={"delay": 0.2})
    upstream.script("/", Reply(delay=60))
    started = time.monotonic()
    with pytest.raises(TotalTimeout) as raised:
        session("api").get("/")
    assert time.monotonic() - started >= 0.7
    assert raised.value.may_have_reached
    assert len(upstream.calls()) >= 2


def test_the_total_timeout_spans_redirects_within_and_between_origins(upstream, other, configure):
    configure(total_timeout=0.5)
    upstream.script("/", Reply(302, headers={"Location": "/on"}, delay=0.1))
    upstream.script("/on", Reply(302, headers={"Location": other.url}, delay=0.1))
    other.script("/", Reply(302, headers={"Location": upstream.url}, delay=0.1))
    with pytest.raises(TotalTimeout):
        session("api").get("/")
    assert len(upstream.calls() + other.calls()) <= 5


@pytest.mark.parametrize(("configured", "own"), [(0.2, 60), (60, 0.2), (60, (0.1, 0.1))])
def test_the_shorter_of_the_calls_own_timeout_and_the_configured_one_wins(
    upstream, configure, configured, own
):
    configure(attempt_timeout=configured, retry=False, total_timeout=20)
    upstream.script("/", DRIPS["body"])
    with pytest.raises(AttemptTimeout):
        session("api").get("/", timeout=own)


def test_a_slow_name_lookup_is_bounded_and_runs_once(configure, upstream, monkeypatch):
    asked, released, real = [], threading.Event(), socket.getaddrinfo

    def slow(host, *arguments):
        asked.append(host)
        released.wait(20)
        return real("127.0.0.1", *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", slow)
    configure(url=f"http://localhost:{upstream.port}", attempt_timeout=0.1)
    with pytest.raises(AttemptTimeout) as raised:
        session("api").post("/")
    released.set()
    assert (raised.value.may_have_reached, asked, upstream.calls()) == (False, ["localhost"], [])


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_server_that_never_accepts_is_bounded(configure, scheme):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, ExitStack() as stack:
        address = listener.getsockname()
        if scheme == "http":  # With the backlog full it is the connect that hangs, not the handshake.
            for _ in range(3):
                filler = stack.enter_context(socket.socket())
                filler.setblocking(False)
                filler.connect_ex(address)
        configure(url=f"{scheme}://127.0.0.1:{address[1]}", attempt_timeout=0.3, retry=False)
        with pytest.raises(AttemptTimeout) as raised:
            session("api").post("/")
    assert not raised.value.may_have_reached


def test_cancellation_stops_a_call_in_flight_and_is_no_failure_of_the_upstream(upstream, configure):
    configure(breaker={"minimum_calls": 1})
    with Scope() as scope, recording() as seen:
        upstream.script("/", lambda request: scope.cancel() or Reply(delay=60), Reply(delay=60), Reply())
        with pytest.raises(Cancelled) as raised:
            session("api").get("/")
    with pytest.raises(Cancelled), cancellation.after(0.3):
        session("api").get("/")
    assert outbound.may_have_reached(raised.value)
    assert [fields["outcome"] for _, fields in seen] == ["cancelled"]
    assert session("api").get("/").status_code == 200


def test_a_deadline_that_races_the_answer_never_hurts_the_next_call_and_leaks_nothing(upstream, configure):
    configure(retry=False, breaker=False)
    upstream.script("*", lambda request: Reply(body=request.target))
    session("api").get("/warm")
    descriptors, outcomes = psutil.Process().num_fds(), set()
    for number in range(150):
        try:
            outcomes.add(session("api").get(f"/{number}", timeout=1e-4 * 1.06**number).text == f"/{number}")
        except AttemptTimeout:
            outcomes.add("timeout")
        assert session("api").get("/next").text == "/next"
    assert outcomes == {True, "timeout"}
    eventually(lambda: psutil.Process().num_fds() <= descriptors + 2)


def test_an_unknown_authority_is_refused_without_retries_until_it_is_trusted(
    authority, configure, monkeypatch
):
    with Upstream(server_context(authority)) as upstream:
        configure(url=upstream.url)
        with recording() as seen, pytest.raises(requests.exceptions.SSLError, match="certificate"):
            session("api").get("/")
        assert [fields["cause"] for name, fields in seen if name == "outbound.attempted"] == ["tls_untrusted"]
        assert session("api").get("/", verify=authority.file).status_code == 404
        with pytest.raises(requests.exceptions.SSLError, match="mismatch"):
            session().get(f"https://localhost:{upstream.port}", verify=authority.file)
        with pytest.warns(match="Unverified"):
            session("api").get("/", verify=False)
        with pytest.raises(requests.exceptions.SSLError):
            session("api").get("/")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority.file)
        configure(url=upstream.url)
        assert session("api").get("/").status_code == 404


def test_the_client_certificate_is_shown_to_its_upstream_only(authority, configure, tmp_path):
    context = server_context(authority)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    with Upstream(context) as upstream, Upstream(context) as other:
        configure(
            url=upstream.url, retry=False, tls={"ca": authority.file, "certificate": tmp_path / "client.pem"}
        )
        assert session("api").get("/").status_code == 404
        with pytest.raises(requests.ConnectionError):
            session("api").get(other.url)


def test_proxy_credentials_are_sent_and_no_proxy_is_respected(upstream, configure, monkeypatch):
    with Proxy() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:secret@"))
        session("api").get("/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        configure()
        session("api").get("/")
    assert (len(upstream.calls()), len(proxy.requests)) == (2, 1)
    assert "Proxy-Authorization: Basic bWU6c2VjcmV0" in proxy.requests[0]


ERRORS = {
    "ConnectionFailed": (502, "unavailable", requests.ConnectionError),
    "CircuitOpen": (503, "unavailable", requests.RequestException),
    "Overloaded": (503, "slow", requests.RequestException),
    "AttemptTimeout": (504, "slow", requests.Timeout),
    "TotalTimeout": (504, "slow", requests.Timeout),
}


def raising(request, name):
    raise getattr(outbound, name)(
        "internal-host gave no answer", retry_after=2.5 if name == "CircuitOpen" else None
    )


urlpatterns = [path("<name>", raising)]


@pytest.mark.urls(__name__)
@pytest.mark.parametrize("name", ERRORS)
def test_an_uncaught_error_becomes_a_problem_document(client, name):
    status, word, caught_as = ERRORS[name]
    response = client.get(f"/{name}")
    assert (response.status_code, response["Content-Type"]) == (status, "application/problem+json")
    assert word in response.json()["detail"]
    assert b"internal-host" not in response.content
    assert response.get("Retry-After") == {"CircuitOpen": "3", "Overloaded": "1"}.get(name)
    assert [issubclass(getattr(outbound, name), getattr(outbound, it)) for it in ERRORS].count(True) == 1
    assert issubclass(getattr(outbound, name), caught_as)
