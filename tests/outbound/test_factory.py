import gzip
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests
from django.core import checks
from requests.adapters import HTTPAdapter

import outbound
from outbound import Overloaded, ResponseTooLarge, UnknownUpstream, adapter, may_have_reached, session
from outbound.breaker import circuits
from outbound.testing import Reply
from outbound.upstream.client import clients
from seawall.errors import ConfigError
from seawall.limits import thread_budget
from seawall.testing import recording
from tests.support.waiting import eventually

SECRET = {"X-Api-Key": "hunter2"}


@pytest.mark.parametrize(
    ("url", "target"),
    [
        ("/a?b=1", "/v1/a?b=1"),
        ("a", "/v1/a"),
        ("", "/v1/"),
        ("?b=1", "/v1/?b=1"),
        ("//host/a", "/v1//host/a"),
    ],
)
def test_a_relative_url_is_appended_to_the_base(upstream, configure, url, target):
    configure(url=f"{upstream.url}/v1/")
    api = session("api")
    api.get(url)
    assert isinstance(api, requests.Session)
    assert upstream.calls()[0].target == target


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(UnknownUpstream, match="no upstream named 'apy'. The known ones are api"):
        session("apy")


def test_configured_headers_replace_the_callers(upstream, configure):
    configure(headers={"Accept": "application/json", **SECRET})
    session("api").get("/")
    placeholders = {"accept": "text/csv", "x-api-key": "unused"}
    session("api").get("/", headers=placeholders)
    with requests.Session() as sdk:
        sdk.mount(upstream.url, adapter("api"))
        sdk.post(upstream.url, b"body", headers=placeholders)
    sent = [it.headers.get_all("Accept") + it.headers.get_all("X-Api-Key") for it in upstream.calls()]
    assert sent == [["application/json", "hunter2"]] * 3


@pytest.mark.parametrize(
    "options",
    [
        {"params": {"a": [1, "é"], "b": None}, "headers": {"accept": None, "X-A": b"1"}},
        {"json": {"a": 1}, "auth": ("me", "secret"), "cookies": {"a": "b"}},
        {"data": {"a": "b"}, "params": "x=1", "headers": {"USER-AGENT": "mine"}},
        {"data": b"raw"},
    ],
)
def test_a_request_is_prepared_as_requests_would_prepare_it(upstream, options):
    ours, theirs = (
        it.prepare_request(requests.Request("post", upstream.url, **options))
        for it in (session(), requests.Session())
    )
    assert (ours.method, ours.url, ours.headers, ours.body) == (
        theirs.method,
        theirs.url,
        theirs.headers,
        theirs.body,
    )


def sdk_session():
    sdk = requests.Session()
    sdk.mount("http://", adapter("api"))
    return sdk


@pytest.mark.parametrize("make", [lambda: session("api"), sdk_session])
def test_secret_headers_follow_a_redirect_only_within_the_origin(upstream, other, configure, make):
    configure(headers=SECRET)
    upstream.script("/a", Reply(302, headers={"Location": "/b"}))
    upstream.script("/b", Reply(302, headers={"Location": f"{other.url}/c"}))
    other.script("/c", Reply(body="there"))
    assert make().get(f"{upstream.url}/a").text == "there"
    assert [call.headers["X-Api-Key"] for call in upstream.calls() + other.calls()] == [
        "hunter2",
        "hunter2",
        None,
    ]


def test_the_callers_own_headers_and_cookies_do_not_leave_the_origin_either(upstream, other):
    upstream.script("/", Reply(307, headers={"Location": other.url}))
    session("api").post(
        "/", json=[1], headers={"X-Mine": "hunter2"}, cookies={"id": "hunter2"}, auth=("a", "b")
    )
    [arrived] = other.calls()
    assert (arrived.body, arrived.headers["Content-Type"]) == (b"[1]", "application/json")
    assert not {"X-Mine", "Cookie", "Authorization"} & set(arrived.headers)


def test_secrets_stay_out_of_errors_logs_responses_and_pickles(upstream, configure, caplog):
    configure(headers=SECRET, retry=False)
    upstream.script("/", Reply(), Reply(reset=True))
    response = session("api").get("/")
    with pytest.raises(requests.ConnectionError) as raised:
        session("api").get("/", params={"token": "hunter3"})
    pickled = pickle.dumps([session("api"), response, raised.value])
    assert b"hunter2" not in pickled
    assert "hunter" not in str(raised.value) + caplog.text
    assert [
        record.fields["outcome"] for record in caplog.records if record.event == "outbound.attempted"
    ] == [
        "200",
        "error",
    ]


def test_no_cookie_passes_from_one_call_to_the_next_but_a_redirect_keeps_its_own(upstream):
    upstream.script("/login", Reply(302, headers={"Set-Cookie": "id=ann", "Location": "/home"}))
    api = session("api")
    response = api.get("/login")
    api.get("/next")
    assert response.history[0].cookies["id"] == "ann"
    assert [call.headers["Cookie"] for call in upstream.calls()] == [None, "id=ann", None]


def test_a_session_has_every_attribute_of_requests_own_and_survives_pickling_and_closing(upstream):
    upstream.script("/", Reply(503), Reply(200))
    with session("api", retry={"retries": 1}) as api:
        assert set(vars(api)) >= set(vars(requests.Session()))
        assert isinstance(api.get_adapter(upstream.url), HTTPAdapter)
    assert pickle.loads(pickle.dumps(api)).get("/").status_code == 200
    assert (api.get("/").status_code, upstream.connections) == (200, 1)


def test_two_thousand_calls_reuse_about_twenty_connections(upstream):
    upstream.script("*", lambda request: Reply(body=request.target))
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda number: session("api").get(f"/{number}").text, range(2000)))
    assert answers == [f"/{number}" for number in range(2000)]
    ours = [
        it for it in psutil.Process().net_connections("tcp") if it.raddr and it.raddr.port == upstream.port
    ]
    # Every connection that was ever opened is still open, so none is in TIME_WAIT.
    assert upstream.connections == sum(it.status == psutil.CONN_ESTABLISHED for it in ours) <= 20


def test_an_old_connection_is_replaced(upstream, configure):
    configure(connection_lifetime=0.2)
    started = time.monotonic()
    eventually(lambda: session("api").get("/") is not None and upstream.connections == 2)
    assert time.monotonic() - started >= 0.2


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_after_a_fork_each_process_gets_its_own_answers(upstream):
    upstream.script("*", lambda request: Reply(body=request.target))
    api = session("api")
    api.get("/warm")
    child = os.fork()
    try:
        right = all(api.get(f"/{child}/{number}").text == f"/{child}/{number}" for number in range(50))
    finally:
        if child == 0:
            os._exit(0 if locals().get("right") else 1)
    assert (right, os.waitpid(child, 0)[1], upstream.connections) == (True, 0, 2)


def test_the_default_policy_has_a_breaker_for_each_of_a_bounded_set_of_hosts(
    upstream, other, configure, monkeypatch
):
    configure(outbound={"retry": False, "breaker": {"minimum_calls": 1}})
    upstream.script("/", Reply(500))
    session().get(upstream.url)
    with pytest.raises(outbound.CircuitOpen):
        session().get(upstream.url)
    monkeypatch.setattr(circuits, "MAX_HOSTS", 1)
    assert session().get(other.url).status_code == 404
    assert list(circuits.circuits()._hosts) == [other.url]
    with pytest.raises(requests.exceptions.MissingSchema) as raised:
        session().get("/relative")
    assert not may_have_reached(raised.value)


def held_calls(pool, upstream, count, call=lambda: session("api").get("/held")):
    gate = threading.Event()
    upstream.script("/held", lambda request: gate.wait(20) and Reply())
    futures = [pool.submit(call) for _ in range(count)]
    eventually(lambda: len(upstream.calls("/held")) == count)
    return gate, futures


def test_calls_beyond_the_limit_and_its_queue_are_refused_at_once(upstream, configure):
    configure(max_concurrency=2, max_queue=1)
    with ThreadPoolExecutor() as pool:
        gate, held = held_calls(pool, upstream, 2)
        queued = pool.submit(session("api").get, "/held")
        eventually(lambda: clients().get("api").permits.waiting)
        with pytest.raises(Overloaded) as raised:
            session("api").post("/")
        gate.set()
    assert [future.result().status_code for future in [*held, queued]] == [200] * 3
    assert (raised.value.may_have_reached, clients().get("api").permits.running) == (False, 0)


def test_the_total_timeout_ends_a_wait_in_the_queue_and_the_upstream_is_not_blamed(upstream, configure):
    configure(max_concurrency=1, max_queue=1, breaker={"minimum_calls": 1})
    with ThreadPoolExecutor() as pool:
        gate, _ = held_calls(pool, upstream, 1)
        try:
            error = pool.submit(session("api", total_timeout=0.1).post, "/").exception(5)
        finally:
            gate.set()
    with pytest.raises(outbound.TotalTimeout):
        session("api", total_timeout=1e-6).get("/")
    assert (type(error), error.may_have_reached) == (outbound.TotalTimeout, False)
    assert session("api").get("/").status_code == 404


def test_one_upstream_holds_at_most_three_quarters_of_the_request_threads(upstream, other):
    budget = thread_budget.ThreadBudget(4)

    def request(name="api", url="/held"):
        thread_budget.current.set(thread_budget.RequestThread(budget))
        return session(name).get(url)

    with ThreadPoolExecutor() as pool:
        gate, _ = held_calls(pool, upstream, 3, request)
        refused, elsewhere = pool.submit(request).exception(), pool.submit(request, None, other.url).result()
        gate.set()
    assert (type(refused), elsewhere.status_code) == (Overloaded, 404)


@pytest.mark.parametrize("stream", [False, True])
def test_a_compressed_body_is_capped_by_its_decoded_size(upstream, configure, stream):
    configure(max_response_size="1MB")
    upstream.script("/", Reply(body=gzip.compress(bytes(20_000_000)), headers={"Content-Encoding": "gzip"}))
    with pytest.raises(ResponseTooLarge, match="1,048,576 bytes"):
        _ = session("api").get("/", stream=stream).content
    assert len(upstream.calls()) == 1
    assert len(session("api", max_response_size=False).get("/", stream=stream).content) == 20_000_000


def test_a_streamed_body_can_be_read_in_parts_and_frees_its_connection(upstream):
    upstream.script("/", Reply(body="é\nb\n", headers={"Content-Type": "text/plain; charset=utf-8"}))
    for _ in range(2):
        assert list(session("api").get("/", stream=True).iter_lines(1, decode_unicode=True)) == ["é", "b"]
    assert upstream.connections == 1


def numbering(call, send):
    call.request.headers["X-Attempt"] = str(call.attempt)
    return send(call)


def test_a_stage_can_be_added_moved_or_left_out(upstream, configure):
    upstream.script("/", Reply(503))
    configure(pipeline=["retry", f"{__name__}.numbering"], attempt_timeout=1e-6)
    session("api").get("/")
    configure(pipeline=[f"{__name__}.numbering", "retry"])
    session("api").get("/")
    assert [call.headers["X-Attempt"] for call in upstream.calls()] == list("12341111")


def test_every_stage_can_be_switched_off(upstream, configure):
    configure(
        **dict.fromkeys(["max_concurrency", "total_timeout", "retry", "breaker", "attempt_timeout"], False)
    )
    upstream.script("/", Reply(503))
    with recording() as seen:
        assert session("api").get("/").status_code == 503
    assert [name for name, _ in seen] == ["outbound.failed", "outbound.attempted"]


@pytest.mark.parametrize(
    ("policy", "check"),
    [
        ({"pipeline": ["no.such_stage"]}, "E001"),
        ({"attempt_timeout": 60}, "W001"),
        ({"hedge": {"delay": 10}}, "W002"),
    ],
)
def test_a_system_check_catches_a_policy_that_cannot_work(configure, policy, check):
    configure(**policy)
    assert [it.id for it in checks.run_checks(databases=[]) if "outbound" in it.id] == [
        f"seawall_outbound.{check}"
    ]


def test_a_wrong_override_is_refused_when_the_session_is_made():
    with pytest.raises(ConfigError, match="retry.retrys: unknown key; did you mean retries"):
        session("api", retry={"retrys": 1})
    with pytest.raises(TypeError, match="breaker cannot be set for one caller"):
        session("api", breaker=False)
