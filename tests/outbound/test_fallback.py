import pytest

from outbound import AttemptTimeout, CircuitOpen, ConnectionFailed, operations, session
from outbound.testing import Reply
from tests.outbound.callers import Issuer, every_caller
from tests.support.servers import free_port
from tests.support.waiting import eventually

QUICK_BREAKER = {"minimum_calls": 2, "open_for": 60}
FAILURES = [Reply(503), Reply(reset=True), Reply(delay=30), Reply(body=b"whole", cut_after=2)]


def closed():
    return f"http://127.0.0.1:{free_port()}"


@pytest.fixture
def declare(configure, upstream, other):
    """The first address is `upstream` under /v1, and the fallback is `other` under /eu."""

    def declare(**policy):
        configure(**{"url": f"{upstream.url}/v1", "fallback_urls": [f"{other.url}/eu"], **policy})

    other.script("*", Reply(200, "fallback"))
    declare()
    return declare


@every_caller
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_read_moves_to_the_next_address(call, declare, upstream, other, failure):
    declare(
        retry=False, headers={"X-Key": "k"}, query={"key": "q"}, attempt_timeout=0.5 if failure.delay else 10
    )
    upstream.script("*", failure)
    response = call(url="/a%2Fb?page=2")
    assert (response.text, str(response.url)) == ("fallback", f"{upstream.url}/v1/a%2Fb?page=2")
    [moved] = other.calls()
    assert (moved.target, moved.headers["X-Key"]) == ("/eu/a%2Fb?page=2&key=q", "k")
    assert moved.headers["Host"] == f"127.0.0.1:{other.port}"


@pytest.mark.parametrize("status", [200, 401, 404, 429])
def test_an_answer_about_the_request_or_its_caller_is_final(declare, upstream, other, status):
    upstream.script("*", Reply(status))
    assert (session("api").get("/").status_code, other.calls()) == (status, [])


@every_caller
def test_a_write_that_was_never_sent_moves_with_its_whole_body(call, declare, other):
    declare(url=closed(), fallback_urls=[closed(), other.url], retry=False)
    assert call("POST", "/orders", b"order").text == "fallback"
    assert call("POST", "/orders", call.stream(b"or", b"der")).text == "fallback"
    assert [it.body for it in other.calls("/orders")] == [b"order"] * 2


@every_caller
@pytest.mark.parametrize("method", ["POST", "PUT"])
@pytest.mark.parametrize("failure", FAILURES)
def test_a_write_that_was_sent_never_moves(call, declare, upstream, other, method, failure):
    upstream.script("*", failure)
    [outcome] = call.at_once(1, method=method, attempt_timeout=0.3 if failure.delay else 10)
    assert isinstance(outcome, ConnectionFailed | AttemptTimeout) or outcome.status_code == 503
    assert other.calls() == []
    assert len(eventually(upstream.calls)) == 1


@every_caller
def test_a_write_with_a_key_is_retried_only_where_it_was_first_sent(call, declare, upstream, other):
    declare(url=closed(), fallback_urls=[upstream.url, other.url], honours_idempotency_key=True)
    upstream.script("*", Reply(reset=True), Reply(503), Reply(201))
    assert call("POST", headers={"Idempotency-Key": "7"}).status_code == 201
    assert (len(upstream.calls()), other.calls()) == (3, [])


@every_caller
def test_each_retry_of_a_read_tries_every_address_and_the_last_answer_is_returned(
    call, declare, upstream, other
):
    upstream.script("*", Reply(500))
    other.script("*", Reply(503))
    assert call(retry={"retries": 1}).status_code == 503
    assert (len(upstream.calls()), len(other.calls())) == (2, 2)


@every_caller
def test_each_address_has_its_own_circuit(call, declare, upstream, other):
    declare(breaker=QUICK_BREAKER, retry=False)
    upstream.script("*", Reply(500))
    assert [call(method).text for method in ("GET", "GET", "GET", "POST")] == ["fallback"] * 4
    assert len(upstream.calls()) == 2
    other.script("*", Reply(503))
    assert call().status_code == 503  # It says more than the first address's open circuit.
    with pytest.raises(CircuitOpen):
        call()


@pytest.mark.django_db(transaction=True)
def test_operators_see_reset_and_open_every_address(redis, declare, upstream, other):
    def circuits():
        shown = operations.upstream("api")
        return [shown["circuit"], *(each["circuit"] for each in shown["fallbacks"])]

    declare(breaker=QUICK_BREAKER, retry=False)
    upstream.script("*", Reply(500))
    session("api").get("/"), session("api").get("/")
    eventually(lambda: circuits() == ["open", "closed"])
    assert operations.capacity("api") == 1000
    other.script("*", Reply(500))
    session("api").get("/")
    eventually(lambda: circuits() == ["open", "open"])
    assert operations.capacity("api") == 0
    operations.reset("api", "olga")
    eventually(lambda: circuits() == ["closed", "closed"] and operations.capacity("api") == 1000)
    operations.force_open("api", "olga")
    eventually(lambda: operations.capacity("api") == 0)
    with pytest.raises(CircuitOpen, match="operator"):
        session("api").get("/")


@every_caller
def test_a_fallbacks_own_links_are_written_under_the_base_url(call, declare, upstream, other):
    upstream.script("*", Reply(503))
    other.script("/eu/a", Reply(302, headers={"Location": "/eu/b"}))
    other.script("/eu/b", Reply(headers={"Link": f'<{other.url}/eu/c>; rel="next"'}))
    assert call(url="/a").links["next"]["url"] == f"{upstream.url}/v1/c"


@every_caller
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_redirect_from_the_first_address_to_a_fallback_is_followed(call, declare, upstream, other, method):
    upstream.script("*", Reply(307, headers={"Location": f"{other.url}/eu/orders"}))
    assert (call(method, "/orders").text, len(upstream.calls())) == ("fallback", 1)


def test_a_url_outside_the_base_url_has_no_fallback(declare, upstream, other):
    upstream.script("*", Reply(503))
    assert (session("api").get(f"{upstream.url}/v10").status_code, other.calls()) == (503, [])


def test_one_token_serves_every_address(declare, upstream, other):
    issuer = Issuer(upstream)
    other.script("*", issuer.guard)
    declare(url=closed(), oauth2=issuer.settings)
    assert session("api").post("/").text == issuer.issued[0]
    issuer.revoke()
    assert session("api").post("/").text == issuer.issued[1]
