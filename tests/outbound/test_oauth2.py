import asyncio
import base64
import io
import ssl
import threading
import time
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import parse_qs

import httpx
import pytest
import trustme

from outbound import TokenUnavailable, async_transport, session
from outbound.oauth2 import tokens
from outbound.testing import Reply, Upstream
from seawall import Cancelled
from seawall.cancellation.scopes import Scope
from seawall.errors import ConfigError
from tests.outbound.callers import Issuer, every_caller
from tests.outbound.test_timeouts import authority, server_context  # noqa: F401
from tests.support.servers import free_port
from tests.support.waiting import eventually

FIRST, SECOND = "access-t0ken-1", "access-t0ken-2"


@pytest.fixture
def issuer(upstream, other, configure):
    issuer = Issuer(other)
    upstream.script("*", issuer.guard)
    configure(oauth2=issuer.settings)
    return issuer


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The tokens' clock. A test moves it by setting `ahead`, and it notes pauses in place of making them."""
    clock = SimpleNamespace(ahead=0, pauses=[])
    clock.monotonic, clock.sleep = lambda: time.monotonic() + clock.ahead, clock.pauses.append
    monkeypatch.setattr(tokens, "time", clock)
    return clock


@pytest.fixture
def gate(issuer, other):
    """The token endpoint answers only while this is set."""
    gate = threading.Event()
    other.script("/token", lambda request: (gate.wait(30), issuer(request))[1])
    yield gate
    gate.set()


@every_caller
def test_one_fetch_serves_all_who_wait(call, issuer, other, gate, monkeypatch):
    waiting, get = [], tokens.TokenSource.get

    def counted(source, io, **options):
        waiting.append(io)
        if len(waiting) == 30:
            gate.set()
        return get(source, io, **options)

    monkeypatch.setattr(tokens.TokenSource, "get", counted)
    assert [response.text for response in call.at_once(30)] == [FIRST] * 30
    assert (call().text, len(other.calls())) == (FIRST, 1)


def test_the_request_for_a_token_follows_the_rfc(issuer, other, configure):
    own = {
        "client_id": "a:b",
        "client_secret": "c d+",
        "scope": ["read", "write"],
        "params": {"audience": "x"},
    }
    form = {"grant_type": ["client_credentials"], "scope": ["read write"], "audience": ["x"]}
    for method in ("basic", "body"):
        configure(
            oauth2=issuer.settings | own | {"auth_method": method}, headers={"X-Key": "k"}, query={"q": "1"}
        )
        session("api").get("/")
    basic, body = other.calls()
    assert (basic.method, basic.target, basic.headers["X-Key"]) == ("POST", "/token", None)
    assert base64.b64decode(basic.headers["Authorization"].removeprefix("Basic ")) == b"a%3Ab:c+d%2B"
    assert parse_qs(basic.body.decode()) == form
    assert parse_qs(body.body.decode()) == form | {"client_id": ["a:b"], "client_secret": ["c d+"]}
    assert "Authorization" not in body.headers


@every_caller
def test_a_token_is_renewed_before_it_expires_and_no_call_waits_for_that(call, other, gate, clock):
    gate.set()
    assert call().text == FIRST
    clock.ahead = 3500
    assert (call().text, len(other.calls())) == (FIRST, 1)
    gate.clear()
    clock.ahead = 3545
    assert [call().text for _ in range(3)] == [FIRST] * 3
    gate.set()
    eventually(lambda: call().text == SECOND)
    assert len(other.calls()) == 2


@pytest.mark.parametrize(("expires_in", "lifetime"), [(100, 100), ("100", 100), (None, 3600), (-1, 3600)])
def test_an_expired_token_is_never_sent(issuer, upstream, clock, expires_in, lifetime):
    issuer.expires_in = expires_in
    session("api").get("/")
    clock.ahead = lifetime
    assert (session("api").get("/").text, len(upstream.calls())) == (SECOND, 2)


def test_a_failed_renewal_leaves_the_token_in_use_until_it_expires(issuer, other, clock):
    session("api").get("/")
    other.script("/token", Reply(503))
    clock.ahead = 3545

    def is_tried_again():
        clock.ahead += 0.1
        assert session("api").get("/").text == FIRST
        return len(other.calls()) > 2

    eventually(is_tried_again)
    clock.ahead = 3600
    with pytest.raises(TokenUnavailable, match="status 503"):
        session("api").get("/")


@every_caller
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_after_a_401_the_request_is_sent_once_more_with_a_new_token(call, issuer, upstream, method):
    call()
    issuer.revoke()
    assert call(method, "/orders", b"order", retry=False).text == SECOND
    assert [it.body for it in upstream.calls("/orders")] == [b"order"] * 2


@every_caller
def test_many_401s_for_one_token_cause_one_fetch(call, issuer):
    call()
    issuer.revoke()
    assert [response.text for response in call.at_once(20)] == [SECOND] * 20
    assert issuer.issued == [FIRST, SECOND]


@every_caller
def test_a_second_401_is_the_answer_and_further_fetches_are_spaced(call, issuer, upstream, clock):
    upstream.script("/", Reply(401))
    assert (call("POST").status_code, len(upstream.calls()), clock.pauses) == (401, 2, [0, 0])
    call()
    assert clock.pauses[-1] > 0


@every_caller
def test_a_body_that_cannot_be_rewound_is_not_sent_again(call, issuer, upstream):
    call()
    issuer.revoke()
    assert call("POST", "/upload", call.stream(b"a", b"b")).status_code == 401
    assert ([it.body for it in upstream.calls("/upload")], call().text) == ([b"ab"], SECOND)


def test_a_file_is_sent_again_from_its_start(issuer, upstream):
    upstream.script("/", Reply(401), Reply(200))
    assert session("api").post("/", data=io.BytesIO(b"file")).ok
    assert [it.body for it in upstream.calls()] == [b"file"] * 2


@every_caller
def test_a_write_that_may_have_been_processed_after_its_401_is_not_repeated(call, issuer, upstream):
    upstream.script("/", Reply(401), Reply(500), Reply(200))
    assert (call("POST").status_code, len(upstream.calls())) == (500, 2)


@every_caller
@pytest.mark.parametrize(
    ("reply", "problem", "fetches"),
    [
        (Reply(401, json={"error": "invalid_client", "detail": "cl13nt-s3cret"}), "401, invalid_client", 1),
        (Reply(400, json={"error": "no such secret: cl13nt-s3cret"}), "status 400", 1),
        (Reply(200, "<html>"), "no usable access_token", 1),
        (Reply(json={"access_token": "a\r\nX-Injected: 1"}), "no usable access_token", 1),
        (Reply(307, headers={"Location": "/elsewhere"}), "status 307", 1),
        (Reply(503), "status 503", 4),
        (Reply(reset=True), "reset", 4),
    ],
)
def test_without_a_token_nothing_is_sent_and_the_error_says_why(
    call, issuer, upstream, other, reply, problem, fetches
):
    other.script("/token", reply)
    with pytest.raises(TokenUnavailable, match=f"upstreams.api.oauth2.token_url: .*{problem}") as raised:
        call("POST")
    assert (raised.value.may_have_reached, upstream.calls(), len(other.calls())) == (False, [], fetches)
    assert "s3cret" not in str(raised.value)


def test_a_token_endpoint_that_is_down_does_not_open_the_circuit(issuer, configure):
    closed = {"token_url": f"http://127.0.0.1:{free_port()}"}
    configure(oauth2=issuer.settings | closed, breaker={"minimum_calls": 1})
    for _ in range(2):
        with pytest.raises(TokenUnavailable, match="connection refused"):
            session("api").get("/")


@every_caller
def test_a_call_that_runs_out_of_time_blames_the_token_and_leaves_the_fetch_running(call, other, gate):
    with pytest.raises(TokenUnavailable, match="within 0.05 s"):
        call(total_timeout=0.05)
    with pytest.raises(Cancelled), Scope(0.05):
        call()
    gate.set()
    assert (call().text, len(other.calls())) == (FIRST, 1)


def test_a_renewal_that_raises_at_once_is_not_the_last(issuer, monkeypatch):
    start_thread = tokens.start_thread
    with monkeypatch.context() as patch:
        patch.setattr(tokens, "start_thread", lambda *arguments: start_thread(*arguments).join(0.1))
        patch.setattr(tokens.TokenSource, "_renewed_for_all", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            session("api").get("/")
    assert session("api").get("/").text == FIRST


def test_a_test_without_database_access_gets_a_token_and_a_warning(issuer, caplog):
    assert session("api").get("/").text == FIRST
    assert "keeps its own OAuth token for api, and cannot share it: the database cannot" in caplog.text


def test_cancelling_the_task_that_started_a_fetch_does_not_fail_the_others(other, gate):
    async def main():
        client = httpx.AsyncClient(transport=async_transport("api"))
        first, second = (asyncio.create_task(client.get("/")) for _ in range(2))
        await asyncio.to_thread(eventually, other.calls)
        first.cancel()
        await asyncio.wait([first])
        gate.set()
        return (await second).text

    assert asyncio.run(main()) == FIRST


@every_caller
def test_the_token_replaces_the_callers_own_and_goes_to_no_other_origin(call, issuer, upstream, other):
    upstream.script("/", Reply(302, headers={"Location": f"{other.url}/away"}))
    other.script("/away", Reply(401))
    assert call(headers={"Authorization": "Bearer placeholder"}).status_code == 401
    assert upstream.calls()[0].headers.get_all("Authorization") == [f"Bearer {FIRST}"]
    assert ([it.headers["Authorization"] for it in other.calls("/away")], issuer.issued) == ([None], [FIRST])


@every_caller
def test_a_body_that_cannot_be_sent_again_waits_for_a_renewal_that_is_due(call, issuer, clock):
    issuer.keeps_one = True
    call()
    clock.ahead = 3545
    assert call("POST", "/upload", call.stream(b"a")).text == SECOND


def test_params_can_name_another_grant_but_cannot_contradict_a_setting(issuer, other, configure):
    configure(oauth2=issuer.settings | {"params": {"grant_type": "account_credentials", "scope": "a"}})
    session("api").get("/")
    assert parse_qs(other.calls()[0].body.decode()) == {"grant_type": ["account_credentials"], "scope": ["a"]}
    for clash in (
        {"scope": "a", "params": {"scope": "b"}},
        {"auth_method": "body", "params": {"client_id": "b"}},
    ):
        with pytest.raises(ConfigError, match="both set that field"):
            configure(oauth2=issuer.settings | clash), session("api")


def test_a_token_may_come_as_a_form(upstream, issuer, other, clock):
    upstream.script("/", lambda request: Reply(body=request.headers["Authorization"]))
    other.script(
        "/token", Reply(body="access_token=a+b%2F%3D&expires_in=100\n"), Reply(body="error=invalid_scope")
    )
    assert session("api").get("/").text == "Bearer a+b/="
    clock.ahead = 100
    with pytest.raises(TokenUnavailable, match="invalid_scope"):
        session("api").get("/")


@every_caller
def test_the_token_endpoints_retry_after_is_obeyed(call, issuer, other, clock):
    other.script("/token", Reply(429, headers={"Retry-After": "120"}), issuer)
    for ahead in (0, 60):
        clock.ahead = ahead
        with pytest.raises(TokenUnavailable, match="status 429") as raised:
            call()
        assert (0 < raised.value.retry_after <= 120 - ahead, len(other.calls())) == (True, 1)
    clock.ahead = 120
    assert call().text == FIRST


def test_a_call_waits_out_a_short_retry_after_of_the_token_endpoint(issuer, other):
    other.script("/token", Reply(503, headers={"Retry-After": "0.2"}), issuer)
    assert session("api", retry={"retries": 1}).get("/").text == FIRST


def test_the_upstreams_tls_settings_reach_no_token_endpoint_elsewhere(
    authority,  # noqa: F811
    configure,
    tmp_path,
    monkeypatch,
):
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "private-ca.pem")
    own = {"ca": authority.file, "certificate": str(tmp_path / "client.pem")}
    strict = server_context(authority)
    strict.verify_mode = ssl.CERT_REQUIRED

    def gets_token(server, oauth2=(), **policy):
        configure(oauth2=Issuer(server).settings | dict(oauth2), retry=False, **policy)
        before = len(server.calls("/token"))
        with suppress(TokenUnavailable):
            session("api").get("/")
        return len(server.calls("/token")) > before

    with Upstream(server_context(authority)) as public, Upstream(strict) as wants_certificate:
        assert not gets_token(public, tls=own)
        assert gets_token(wants_certificate, {"tls": own})
        assert gets_token(wants_certificate, tls=own, url=wants_certificate.url)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", authority.file)
        assert gets_token(public, tls={"ca": str(tmp_path / "private-ca.pem")})
        assert not gets_token(wants_certificate, tls=own)
