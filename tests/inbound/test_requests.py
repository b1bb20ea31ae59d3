import hashlib
import os
import select
import subprocess
import sys

import pytest

from tests.support.servers import CHECKOUT
from tests.support.site import clean_environment

BODY = os.urandom(1024 * 1024)
DIGEST = hashlib.sha256(BODY).hexdigest()


def test_the_package_can_be_imported_before_django_is_configured():
    code = "import inbound, health, threading; assert threading.active_count() == 1"
    result = subprocess.run([sys.executable, "-c", code], cwd=CHECKOUT, env=clean_environment())
    assert result.returncode == 0


def test_each_request_starts_afresh_with_a_deadline_and_a_thread_budget(web):
    seen = [web.get("context").json() for _ in range(30)]  # More than there are threads.
    assert {(one["left_behind"], one["share"]) for one in seen} == {(None, 3)}
    assert all(30 < one["remaining"] <= 60 for one in seen)
    assert max(one["backend_uses"] for one in seen) > 1


def test_a_view_does_not_meet_the_temporary_table_of_an_earlier_request(web):
    assert {web.get("scratch").status_code for _ in range(30)} == {200}


@pytest.mark.parametrize("target", ["/sample/raw/a%2Fb/%c3%a9;x?q=a%26b&r=%20", "/sample/raw/a%3Fb"])
def test_a_view_can_see_the_path_as_it_was_sent(web, target):
    with web.send(f"GET {target} HTTP/1.0\nHost: localhost\n\n") as client:
        assert client.makefile("rb").read().endswith(b"\r\n\r\n" + target.encode())


def test_each_cookie_gets_its_own_header(web):
    assert web.get("cookies").cookies.get_dict() == {"a": "1", "b": "2"}


def test_an_async_view_can_use_the_database_and_has_the_deadline(web):
    seen = web.get("coroutine").json()
    assert seen["users"] == 0
    assert 30 < seen["remaining"] <= 60


def test_an_async_view_runs_on_the_servers_own_loop(asgi):
    assert asgi.get("coroutine").json()["on_main"]


def test_a_body_arrives_whole_however_it_is_sent(web):
    assert web.post("digest", data=BODY).text == DIGEST
    assert web.post("digest", data=iter([BODY[:10], BODY[10:]])).text == DIGEST
    assert web.post("digest", files={"file": BODY}).text == DIGEST


def test_a_body_announced_as_too_large_is_refused_unread(web):
    with web.send("POST /sample/digest HTTP/1.1\nHost: localhost\nContent-Length: 4194305\n\n") as client:
        assert client.recv(12) == b"HTTP/1.1 413"


def test_a_chunked_body_is_refused_once_it_is_too_large(web):
    response = web.post("digest", data=iter([BODY] * 4 + [b"x"]))
    assert (response.status_code, response.json()["code"]) == (413, "body_too_large")


@pytest.mark.parametrize(
    "kind",
    [
        "text/plain; name*=no-such-charset''%41",
        "text/plain; charset=hex",
        "multipart/form-data",
    ],
)
def test_a_malformed_content_type_gets_400(web, kind):
    assert web.post("digest?a=b", data=b"x", headers={"Content-Type": kind}).status_code == 400


def test_a_content_type_that_only_some_versions_of_django_can_read_is_no_server_error(web):
    headers = {"Content-Type": "text/plain; name*=a; name*0=b"}
    assert web.post("digest?a=b", data=b"x", headers=headers).status_code in (200, 400)


def test_stalled_uploads_take_no_thread_and_leave_places_for_other_requests(asgi):
    start = "POST /sample/digest HTTP/1.1\nHost: localhost\nContent-Length: 2\nExpect: 100-continue\n\n"
    stalled = [asgi.send(start) for _ in range(8)]
    assert {client.recv(25)[9:12] for client in stalled} == {b"100"}
    refused = asgi.process.wait_until(
        lambda: len(ready := select.select(stalled, [], [], 0)[0]) == 2 and ready
    )
    assert [client.recv(12)[9:] for client in refused] == [b"503"] * 2
    assert asgi.get("context").ok
    for client in stalled:
        client.close()
    asgi.process.wait_until(lambda: asgi.post("digest", data=BODY).ok)


def test_a_trickling_upload_is_answered_408(hasty_asgi):
    with hasty_asgi.send("POST /sample/digest HTTP/1.1\nHost: localhost\nContent-Length: 200\n\n") as client:
        for _ in range(199):
            if select.select([client], [], [], 0.1)[0]:
                break
            client.sendall(b"x")
        assert client.recv(12) == b"HTTP/1.1 408"


@pytest.mark.parametrize("view", ["sleep", "sleep_in_tasks"])
def test_a_view_past_its_deadline_is_a_504_that_passes_through_the_middleware(hasty_web, view):
    response = hasty_web.get(view)
    assert (response.status_code, response.headers["Content-Type"]) == (504, "application/problem+json")
    assert "taking too long" in response.json()["detail"]
    assert response.headers["X-Frame-Options"] == "DENY"
    assert f"Stopped GET /sample/{view}: deadline" in hasty_web.process.log
    assert "Gateway Timeout: /" not in hasty_web.process.log


def test_a_view_that_exits_costs_no_thread(asgi):
    assert [asgi.get("leave").status_code for _ in range(9)] == [500] * 9
    assert asgi.get("context").ok
