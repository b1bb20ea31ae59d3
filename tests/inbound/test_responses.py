import psutil
import pytest
import requests

from tests.support.waiting import eventually


def test_a_stream_and_both_signals_run_on_the_thread_of_the_view(web):
    assert web.get("rows?name=rows").text.split() == list(map(str, range(3000)))
    web.wait_for("rows: started view parts finished")


def test_a_part_is_sent_before_the_next_is_made_and_the_deadline_no_longer_applies(web):
    with web.get("two_parts?gate=sync-parts", stream=True) as response:
        lines = response.iter_lines(1)
        assert next(lines) == b"first"
        web.open("sync-parts")
        assert list(lines) == [b"None 3"]


def test_an_async_iterator_streams_too_and_can_use_the_database(asgi):
    with asgi.get("two_parts?gate=async-parts&async", stream=True) as response:
        lines = response.iter_lines(1)
        assert next(lines) == b"first"
        asgi.open("async-parts")
        assert list(lines) == [b"None"]


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_stream_is_closed_when_its_reader_leaves(asgi, kind):
    with asgi.get(f"endless?name=left-{kind}&{kind}", stream=True) as response:
        assert next(response.iter_content(1)) == b"x"
    asgi.wait_for(f"left-{kind}")


def test_a_reader_that_stalls_loses_its_thread(hasty_asgi):
    with hasty_asgi.send("GET /sample/endless?name=stalled&size=65536 HTTP/1.1\nHost: localhost\n\n"):
        hasty_asgi.wait_for("stalled")
    assert hasty_asgi.counts["inbound.slow_reader"] == 1


def test_async_streams_hold_no_threads(asgi):
    responses = [asgi.get("endless?name=crowd&async", stream=True) for _ in range(40)]
    assert {response.status_code for response in responses} == {200}
    assert asgi.get("context").ok
    for response in responses:
        response.close()
    asgi.wait_for("crowd", 40)


def test_sync_streams_hold_three_quarters_of_the_threads_at_most(asgi):
    eventually(lambda: asgi.get("context").ok)
    responses = [asgi.get(f"{view}?name=many", stream=True) for view in ["endless"] * 3 + ["endless2"]]
    assert [response.status_code for response in responses] == [200, 200, 200, 503]
    assert asgi.get("context").ok
    for response in responses:
        response.close()
    asgi.wait_for("many", 3)


def test_a_stream_that_breaks_does_not_look_complete(web):
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        web.get("broken_stream")
    web.process.wait_for_log("the stream broke")


@pytest.mark.parametrize("view", ["download", "large"])
def test_a_large_response_arrives_whole(web, view):
    assert web.get(view).content == (web.site.folder / "download.bin").read_bytes()


def test_head_gets_the_length_and_no_body(web):
    with web.send("HEAD /sample/download HTTP/1.0\nHost: localhost\n\n") as client:
        reply = client.makefile("rb").read().lower()
    assert b"content-length: 25165824" in reply
    assert reply.endswith(b"\r\n\r\n")


def test_stalled_downloads_take_no_thread_and_their_files_are_closed(asgi):
    def open_downloads():
        return sum(
            file.path.endswith("download.bin") for file in psutil.Process(asgi.process.pid).open_files()
        )

    stalled = [asgi.get("download", stream=True) for _ in range(10)]
    assert [response.status_code for response in stalled] == [200] * 10
    assert open_downloads() >= 10
    assert asgi.get("context").ok
    for response in stalled:
        response.close()
    eventually(lambda: open_downloads() == 0)
