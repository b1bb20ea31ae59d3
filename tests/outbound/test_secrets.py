import logging
import traceback

import pytest
from django.core.management import call_command

from outbound import UpstreamError, session
from outbound.testing import Reply
from seawall.config import config
from seawall.errors import ConfigError
from tests.outbound.callers import every_caller

SECRET = "s3cret-value"


@pytest.fixture
def secret_upstream(configure, upstream, monkeypatch, tmp_path):
    monkeypatch.setenv("HOOK", f"{upstream.url}/{SECRET}-path?sig={SECRET}-signature")
    (tmp_path / "key").write_text(f"{SECRET}-key\n")
    configure(url={"env": "HOOK"}, query={"key": {"file": str(tmp_path / "key")}})


@every_caller
def test_they_are_sent_and_are_in_no_url_that_the_caller_sees(call, secret_upstream, upstream):
    moved = f"/{SECRET}-path/b?key={SECRET}-key&page=2"
    upstream.script("*", Reply(302, headers={"Location": moved}), Reply(200))
    response = call(url="/a?key=mine")
    query = f"sig={SECRET}-signature&key={SECRET}-key"
    assert [it.target for it in upstream.calls()] == [
        f"/{SECRET}-path/a?{query}",
        f"/{SECRET}-path/b?page=2&{query}",
    ]
    assert SECRET not in f"{response.url} {response.request.url} {response.history[0].headers}"


@every_caller
@pytest.mark.parametrize("failure", [Reply(reset=True), Reply(delay=60), Reply(body=b"whole", cut_after=1)])
def test_they_are_in_no_error_log_or_page(
    call, secret_upstream, upstream, failure, caplog, admin_client, capsys
):
    caplog.set_level(logging.DEBUG)
    upstream.script("*", failure)
    with pytest.raises(UpstreamError) as raised:
        call(retry=False, attempt_timeout=0.5)
    call_command("upstreams", "list")
    call_command("config")
    page = admin_client.get("/api/v1/upstreams/")
    assert page.status_code == 200
    texts = [*traceback.format_exception(raised.value), caplog.text, capsys.readouterr().out, page.text]
    assert [text for text in texts if SECRET in text] == []


@pytest.mark.parametrize("saved", [b"key", b"key\n", b"key\r\n", b"\xef\xbb\xbfkey\r\n", b" key \n\n"])
def test_a_secret_file_may_be_saved_by_any_editor(configure, upstream, tmp_path, saved):
    (tmp_path / "key").write_bytes(saved)
    configure(headers={"X-Key": {"file": str(tmp_path / "key")}})
    session("api").get("/")
    assert upstream.calls()[0].headers["X-Key"] == "key"


@pytest.mark.parametrize(
    ("saved", "why"), [(None, "cannot read"), (b"\n", "empty"), (SECRET.encode("utf-16"), "not UTF-8")]
)
def test_an_unusable_secret_file_is_explained(configure, tmp_path, saved, why):
    if saved:
        (tmp_path / "key").write_bytes(saved)
    configure(headers={"X-Key": {"file": str(tmp_path / "key")}})
    with pytest.raises(ConfigError, match=why):
        config()
