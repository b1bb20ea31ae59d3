import datetime
import logging
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from outbound import UpstreamError, causes, operations, session
from outbound.testing import Reply, Upstream
from seawall.testing import recording
from tests.outbound.callers import every_caller
from tests.outbound.proxy import Proxy
from tests.outbound.test_timeouts import authority, server_context  # noqa: F401
from tests.support.servers import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def cause_of(call, caplog, db):
    """Makes a call that fails, and returns the cause on which the error, event, log and operators agree."""
    caplog.set_level(logging.INFO, "seawall.outbound")

    def cause_of(**options):
        with recording() as seen, pytest.raises(UpstreamError) as raised:
            call(retry=False, **options)
        cause = raised.value.cause
        assert [fields["cause"] for name, fields in seen if name == "outbound.failed"] == [cause]
        assert causes.DESCRIPTIONS[cause] in str(raised.value)
        assert causes.DESCRIPTIONS[cause] in caplog.text
        assert operations.upstreams()[0]["last_cause"] == causes.DESCRIPTIONS[cause]
        return cause

    return cause_of


@pytest.fixture
def silent_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@every_caller
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(reset=True), "reset"),
        (Reply(body=b"whole", cut_after=2), "reset"),
        (Reply(delay=60), "timeout_response"),
        (Reply(body=b"x" * 999, drip_body=0.1), "timeout_body"),
        (Reply(body=b"plain", headers={"Content-Encoding": "gzip"}), "malformed"),
    ],
)
def test_a_bad_answer(cause_of, upstream, reply, cause):
    upstream.script("/", reply)
    # A busy machine must not turn one of the other causes into a timeout.
    timeout = 1 if cause.startswith("timeout") else 30
    assert cause_of(attempt_timeout=timeout, total_timeout=60) == cause


@every_caller
def test_a_closed_port(cause_of, configure):
    configure(url=f"http://127.0.0.1:{free_port()}")
    assert cause_of() == "refused"


@every_caller
def test_an_unknown_name(cause_of, configure, monkeypatch):
    def not_found(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", not_found)
    configure(url="http://nowhere.test")
    assert cause_of() == "dns"


@every_caller
@pytest.mark.parametrize("cause", ["tls_untrusted", "tls_hostname", "tls_expired"])
def test_a_certificate(cause_of, configure, authority, cause):  # noqa: F811
    context = server_context(authority)
    if cause == "tls_hostname":
        authority.issue_cert("other.test").configure_cert(context)
    elif cause == "tls_expired":
        end = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
        authority.issue_cert("127.0.0.1", not_after=end).configure_cert(context)
    with Upstream(context) as upstream:
        configure(url=upstream.url, tls={} if cause == "tls_untrusted" else {"ca": authority.file})
        assert cause_of() == cause


@every_caller
def test_a_missing_client_certificate(cause_of, configure, authority):  # noqa: F811
    context = server_context(authority)
    context.verify_mode = ssl.CERT_REQUIRED

    def refuse():
        """It leaves the socket open, because a reset could overtake the alert."""
        secured = context.wrap_socket(listener.accept()[0], server_side=True, do_handshake_on_connect=False)
        with pytest.raises(ssl.SSLError):
            secured.do_handshake()
        return secured

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(30)
        refused = pool.submit(refuse)
        configure(url=f"https://127.0.0.1:{listener.getsockname()[1]}", tls={"ca": authority.file})
        assert cause_of() == "tls_client_certificate"
        refused.result().close()


@every_caller
def test_a_handshake_that_never_ends(cause_of, configure, silent_port):
    configure(url=f"https://127.0.0.1:{silent_port}")
    assert cause_of(attempt_timeout=1) == "timeout_tls"


@every_caller
def test_the_last_error_tells_of_the_earlier_ones(call, upstream):
    upstream.script("/", Reply(503), Reply(delay=60), Reply(reset=True))
    with pytest.raises(UpstreamError, match="503") as raised:
        call(retry={"retries": 2, "delay": 0}, attempt_timeout=1)
    assert (*raised.value.earlier_causes, raised.value.cause) == ("status_503", "timeout_response", "reset")


@pytest.mark.parametrize("limit", ["attempt_timeout", "total_timeout"])
def test_a_timeout_while_connecting_is_the_connect_timeout_of_requests(configure, silent_port, limit):
    configure(url=f"https://127.0.0.1:{silent_port}")
    with pytest.raises(requests.ConnectTimeout):
        session("api", retry=False, **{limit: 1}).get("/")


@pytest.mark.parametrize(("timeout", "named"), [(60, r"upstreams\.api\.attempt_timeout"), (0.1, "timeout=")])
def test_a_timeout_names_the_setting_that_ended_the_call(configure, upstream, timeout, named):
    configure(attempt_timeout=0.2, retry=False)
    upstream.script("/", Reply(delay=60))
    with pytest.raises(requests.Timeout, match=named):
        session("api").get("/", timeout=timeout)


@pytest.mark.parametrize("option", ["verify", "cert"])
def test_a_missing_certificate_file_is_an_os_error(silent_port, tmp_path, option):
    with pytest.raises(OSError, match="missing"):
        session().get(f"https://127.0.0.1:{silent_port}", **{option: str(tmp_path / "missing.pem")})


def test_a_callers_no_proxy_is_honoured(upstream, monkeypatch):
    upstream.script("/", Reply(200))
    with Proxy() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        session("api").get("/", proxies={"no_proxy": "127.0.0.1"})
    assert (proxy.requests, len(upstream.calls())) == ([], 1)


def test_verify_applies_to_an_https_proxy(authority, upstream):  # noqa: F811
    with Upstream(server_context(authority)) as proxy:
        proxy.script("*", Reply(200, "proxy"))
        with pytest.raises(requests.ConnectionError):
            session().get(upstream.url, proxies={"http": proxy.url})
        assert session().get(upstream.url, proxies={"http": proxy.url}, verify=authority.file).text == "proxy"
