"""Bodies that are incomplete, that nobody reads, or that Django reads before a deferred response does."""

import hashlib
import json
import select
import socket
from contextlib import ExitStack

import pytest
from asgiref.sync import markcoroutinefunction
from django.http import HttpResponse

from seawall.http import deferred
from tests.inbound.applications import call
from tests.inbound.conftest import H2C, ROOMY, STRICT, read_response

SHORT = "Content-Length: 9\n\nhalf"
SHORT_CHUNKED = "Transfer-Encoding: chunked\n\n4\nhalf\n"
ASGI_PATHS = [
    "/sample/digest",
    "/bodies/deferred",
    "/bodies/later/x",
    "/bodies/later/x?read=body",
    "/bodies/later/x?read=body&swallow",
]
LARGE = bytes(range(256)) * 4096


@pytest.fixture
def strict(serve):
    return serve("protocol", STRICT)


def post(web, path, rest):
    return web.send(f"POST {path} HTTP/1.1\nHost: localhost\n{rest}")


def refusal(client):
    status, body = read_response(client.makefile("rb"))
    return status, json.loads(body)["code"]


def digest(body):
    return hashlib.sha256(body).hexdigest()


@pytest.mark.parametrize("path", [*ASGI_PATHS, "/bodies/ignore"])
@pytest.mark.parametrize(
    "framing", ["Content-Length: 4\n\nlost", "Transfer-Encoding: chunked\n\n4\nlost\n0\n\n"]
)
def test_a_body_that_stock_uvicorn_loses_is_refused_and_its_connection_closed(asgi, path, framing):
    with post(asgi, path, H2C + framing) as client:
        reply = client.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 400")
    assert b"incomplete_body" in reply
    assert b"connection: close" in reply.lower()


@pytest.mark.parametrize(
    ("server", "rest"),
    [("gunicorn", SHORT), ("gunicorn", SHORT_CHUNKED), ("runserver", SHORT)],
)
def test_a_body_that_ends_early_is_refused_under_wsgi(serve, server, rest):
    with post(serve(server, ROOMY), "/sample/digest", rest) as client:
        client.shutdown(socket.SHUT_WR)
        assert refusal(client) == (400, "incomplete_body")


@pytest.mark.parametrize("server", ["uvicorn", "h11", "granian"])
@pytest.mark.parametrize("rest", [SHORT, SHORT_CHUNKED])
def test_a_body_that_ends_early_is_refused_under_asgi(serve, server, rest):
    web = serve(server, ROOMY)
    for path in ASGI_PATHS:
        before = web.counts["refused incomplete_body"]
        with post(web, path, "Expect: 100-continue\n" + rest.partition("\n\n")[0] + "\n\n") as client:
            assert read_response(client.makefile("rb"))[0] == 100
            client.sendall(rest.partition("\n\n")[2].replace("\n", "\r\n").encode())
            client.shutdown(socket.SHUT_WR)  # These servers then close the connection without an answer.
            web.wait_for("refused incomplete_body", before + 1)


@pytest.mark.parametrize("server", ["h11", "granian", "gunicorn", "runserver"])
def test_other_servers_keep_the_body_of_a_request_that_offers_http2(serve, server):
    with post(serve(server, ROOMY), "/sample/digest", H2C + "Content-Length: 4\n\nkept") as client:
        assert read_response(client.makefile("rb")) == (200, digest(b"kept").encode())


@pytest.mark.parametrize(("announced", "sent"), [(4, 4), (9, 4), (9, 0), (9_000_000, 1_000_000)])
def test_a_stream_that_ignores_the_upload_is_closed_when_its_client_leaves(strict, announced, sent):
    name = f"ignored-{announced}-{sent}"
    with post(strict, f"/bodies/ignore?{name}", f"Content-Length: {announced}\n\n") as client:
        client.sendall(bytes(sent))
        assert b"first\r\n" in client.makefile("rb")
        assert strict.post("/bodies/deferred").status_code == 503  # It holds the only place.
    strict.wait_for(name)
    assert strict.post("/bodies/deferred").ok


def test_a_stream_that_reads_the_upload_gets_all_of_it(asgi, clients):
    with post(asgi, "/bodies/echo", f"Content-Length: {len(LARGE)}\nConnection: close\n\n") as client:
        clients.submit(client.sendall, LARGE)
        assert read_response(client.makefile("rb")) == (200, LARGE)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("how", "kind", "body", "seen"),
    [
        ("body", "text/plain", b"ana", "ana"),
        ("read", "text/plain", LARGE, str(len(LARGE))),
        ("lines", "text/plain", b"a\nb\nc", "3"),
        ("drf", "application/json", b'{"name": "ana"}', "ana"),
        ("form", "application/x-www-form-urlencoded", b"name=ana", "ana"),
        (
            "form",
            "multipart/form-data; boundary=b",
            b'--b\r\nContent-Disposition: form-data; name="name"\r\n\r\nana\r\n--b--\r\n',
            "ana",
        ),
    ],
    ids=["body", "read", "lines", "drf", "form", "multipart"],
)
def test_middleware_and_then_the_deferred_response_both_get_the_body(asgi, how, kind, body, seen, chunked):
    headers = {"X-Inspect": how, "Content-Type": kind}
    response = asgi.post("/bodies/later/x", data=iter([body]) if chunked else body, headers=headers)
    assert (response.headers["X-Seen"], response.text) == (seen, digest(body))


@pytest.mark.parametrize(
    ("start", "end"), [("Content-Length: 8\n\nhalf", b"more"), (SHORT_CHUNKED, b"4\r\nmore\r\n0\r\n\r\n")]
)
def test_a_body_that_django_does_not_read_is_streamed(asgi, start, end):
    before = asgi.counts["parts"]
    with post(asgi, "/bodies/later/x", start) as client:
        asgi.wait_for("parts", before + 1)
        client.sendall(end)
        assert read_response(client.makefile("rb")) == (200, digest(b"halfmore").encode())


@pytest.mark.parametrize("chunked", [False, True])
def test_max_body_applies_only_if_django_reads_the_body(asgi, chunked):
    def send(**options):
        return asgi.post("/bodies/later/x", data=iter([LARGE] * 5) if chunked else LARGE * 5, **options)

    assert send().text == digest(LARGE * 5)
    assert send(headers={"X-Inspect": "read"}).json()["code"] == "body_too_large"
    refused = send(params={"read": "read"})
    assert (refused.status_code, refused.headers["X-Frame-Options"]) == (413, "DENY")


def test_a_stalled_body_that_django_waits_for_gets_408(strict):
    with post(strict, "/bodies/later/x", "X-Inspect: body\n" + SHORT) as client:
        assert refusal(client) == (408, "upload_too_slow")


def test_the_deadline_ends_the_wait_for_a_body(hasty_asgi):
    with post(hasty_asgi, "/bodies/later/x", "X-Inspect: body\nContent-Length: 999999\n\n") as client:
        for _ in range(200):
            if select.select([client], [], [], 0.05)[0]:
                break
            client.sendall(bytes(1024))
        assert refusal(client) == (504, "deadline")


def test_stalled_bodies_that_django_waits_for_leave_a_thread_free(asgi):
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(post(asgi, "/bodies/later/stalled", "X-Inspect: body\n" + SHORT))
            for _ in range(3)
        ]
        asgi.wait_for("inspecting /bodies/later/stalled", 3)
        # The last thread is only for another view.
        stalled.append(stack.enter_context(post(asgi, "/bodies/later-async", "X-Inspect: body\n" + SHORT)))
        (refused,) = select.select(stalled, [], [], 20)[0]
        assert refusal(refused) == (503, "overloaded")
        assert asgi.post("/sample/digest", data=b"quick").text == digest(b"quick")


def test_an_async_view_can_read_a_body_that_was_left_for_later(asgi):
    assert asgi.post("/bodies/later-async", data=b"whole").text == "whole"


def async_middleware(get_response):
    async def answer(request):
        return HttpResponse(b"read " + request.body)

    return markcoroutinefunction(answer)


async_middleware.sync_capable, async_middleware.async_capable = False, True


@pytest.mark.django_db(transaction=True)
def test_async_middleware_can_read_a_body_that_was_left_for_later(settings, monkeypatch):
    settings.MIDDLEWARE = [f"{__name__}.async_middleware"]
    monkeypatch.setattr(deferred, "claim", lambda head: deferred.Body.LATER)
    assert call("asgi", "POST", "/any") == (200, b"read ")
