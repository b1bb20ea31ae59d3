"""Only `is_allowed` sees addresses outside loopback. Whatever could dial meets this file's own sockets."""

import socket
from contextlib import ExitStack, suppress
from ipaddress import ip_network

import httpx
import pytest
import requests

from outbound import NotPublic, session
from outbound.testing import Reply
from outbound.wire.public_addresses import is_allowed
from tests.outbound.callers import every_caller
from tests.outbound.proxy import Proxy

ALLOWED, FORBIDDEN = "127.0.0.1", "127.0.0.2"
GUARDED = {"name": None, "public_only": True}

NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.255.254 168.63.129.16
    169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.9 192.0.0.192 192.0.2.1 192.88.99.1 192.168.0.1
    198.18.0.1 198.51.100.1 203.0.113.1 224.0.0.1 239.255.255.250 240.0.0.1 255.255.255.255
    :: ::1 ::127.0.0.1 ::8.8.8.8 ::ffff:127.0.0.1 ::ffff:a9fe:a9fe ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1
    64:ff9b:1::8.8.8.8 100::1 2001::1 2001:db8::1 2002:7f00:1:: 3fff::1 fc00::1 fd00:ec2::254 fe80::1
    fe80::1%eth0 fec0::1 ff02::1 ff0e::1
    127.1 2130706433 0x7f.0.0.1 010.0.0.1 localhost
"""
PUBLIC = """
    1.1.1.1 100.63.255.255 100.128.0.0 172.32.0.1 223.255.255.255
    2606:4700::1 ::ffff:1.1.1.1 64:ff9b::1.1.1.1
"""


def test_only_public_addresses_are_allowed():
    assert [address for address in NOT_PUBLIC.split() if is_allowed(address, ())] == []
    assert [address for address in PUBLIC.split() if not is_allowed(address, ())] == []


def test_allow_networks_makes_exceptions_and_no_others():
    networks = [ip_network("10.20.0.0/16"), ip_network("fd00::/16")]
    addresses = ["10.20.3.4", "::ffff:10.20.3.4", "fd00::1", "1.1.1.1", "10.21.0.1", "fd01::1", "127.0.0.1"]
    assert [is_allowed(address, networks) for address in addresses] == [True] * 4 + [False] * 3


@pytest.fixture(autouse=True)
def dns(monkeypatch):
    """Names and their answers, in turn. Anything else is read as a number or not found, with no query."""
    answers, real = {}, socket.getaddrinfo

    def getaddrinfo(host, port, *_, **__):
        turns = answers.get(host, [[host]])
        addresses = turns.pop(0) if len(turns) > 1 else turns[0]
        options = {"type": socket.SOCK_STREAM, "flags": socket.AI_NUMERICHOST}
        return [found for address in addresses for found in real(address, port, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return answers


@pytest.fixture(autouse=True)
def port(upstream, configure):
    """The upstream's port, on which the forbidden addresses listen too. Nothing may connect to them."""
    configure(outbound={"allow_networks": [ALLOWED], "retry": {"delay": 0}, "total_timeout": 5})
    upstream.script("*", Reply(200, "allowed"))
    with ExitStack() as stack:
        traps = [stack.enter_context(socket.create_server((FORBIDDEN, upstream.port)))]
        with suppress(OSError):  # Where there is no IPv6, nothing can connect to it either.
            traps.append(
                stack.enter_context(socket.create_server(("::1", upstream.port), family=socket.AF_INET6))
            )
        yield upstream.port
        for trap in traps:
            trap.setblocking(False)
            with pytest.raises(BlockingIOError):
                trap.accept()


@every_caller
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("host", [FORBIDDEN, "[::1]", "[::ffff:127.0.0.2]", "four.test", "six.test"])
def test_an_address_that_is_not_public_is_refused_once_and_not_dialled(call, dns, port, scheme, host):
    dns.update({"four.test": [[FORBIDDEN]], "six.test": [["::1"]]})
    with pytest.raises(NotPublic) as raised:
        call("POST", f"{scheme}://{host}:{port}/", **GUARDED)
    error = raised.value
    assert (error.cause, error.earlier_causes, error.may_have_reached) == ("not_public", (), False)
    assert isinstance(error, requests.ConnectionError if call.kind == "session" else httpx.ConnectError)


@every_caller
@pytest.mark.parametrize(
    "host",
    [
        *("127.2", "2130706434", "0x7f000002", "0x7f.0.0.2", "0177.0.0.2", "127.000.000.002", "127.0.0.2."),
        *("[0:0:0:0:0:0:0:1]", "[::ffff:7f00:2]", "[::1%251]", f"{ALLOWED}@{FORBIDDEN}", "%31%32%37.0.0.2"),
    ],
)
def test_no_spelling_of_an_address_gets_past(call, port, upstream, host):
    with pytest.raises((requests.RequestException, httpx.InvalidURL)) as raised:
        call(url=f"http://{host}:{port}/", **GUARDED)
    assert (getattr(raised.value, "may_have_reached", False), upstream.connections) == (False, 0)


@every_caller
def test_loopback_is_refused_unless_it_is_listed(call, configure, upstream):
    assert call(url=upstream.url, **GUARDED).text == "allowed"
    configure(public_only=True, outbound={"public_only": True})
    for name in (None, "api"):
        with pytest.raises(NotPublic):
            call(url=upstream.url, name=name)
    assert upstream.connections == 1


@every_caller
def test_of_a_mixed_answer_only_the_allowed_addresses_are_dialled(call, dns, port):
    dns["mixed.test"] = [[FORBIDDEN, "::1", ALLOWED]]
    assert call(url=f"http://mixed.test:{port}/", **GUARDED).text == "allowed"


@every_caller
def test_a_name_that_changes_its_address_is_judged_at_each_connection(call, dns, port, upstream):
    dns["rebinding.test"] = [[ALLOWED], [FORBIDDEN]]
    upstream.script("/", Reply(503, headers={"Content-Length": None}))
    with pytest.raises(NotPublic):
        call(url=f"http://rebinding.test:{port}/", **GUARDED)
    assert len(upstream.calls()) == 1


@every_caller
@pytest.mark.parametrize("host", [FORBIDDEN, "[::1]", "inner.test"])
def test_every_redirect_is_judged(call, dns, port, upstream, host):
    dns.update({"outer.test": [[ALLOWED]], "inner.test": [[FORBIDDEN]]})
    upstream.script("/a", Reply(302, headers={"Location": f"http://outer.test:{port}/b"}))
    upstream.script("/b", Reply(307, headers={"Location": f"http://{host}:{port}/c"}))
    with pytest.raises(NotPublic):
        call(url=f"{upstream.url}/a", **GUARDED)
    assert [it.target for it in upstream.calls()] == ["/a", "/b"]


@every_caller
def test_a_connection_that_was_opened_without_the_check_is_not_reused(call, configure, upstream):
    configure()
    plain = {"url": upstream.url, "name": None}
    first, guarded, last = call.in_turn(plain, plain | GUARDED, plain)
    assert (first.text, type(guarded).__name__, last.text) == ("allowed", "NotPublic", "allowed")
    assert (len(upstream.calls()), upstream.connections) == (2, 1)


@every_caller
def test_a_proxy_from_the_environment_is_not_used(call, port, upstream, monkeypatch):
    with Proxy() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert call(url=upstream.url, **GUARDED).text == "allowed"
        with pytest.raises(NotPublic):
            call(url=f"http://{FORBIDDEN}:{port}/", **GUARDED)
        assert proxy.requests == []
        assert (call(url=upstream.url, name=None).text, len(proxy.requests)) == ("allowed", 1)


def test_a_callers_own_proxy_is_refused(upstream):
    with Proxy() as proxy, pytest.raises(requests.exceptions.InvalidProxyURL, match="public_only"):
        session(public_only=True).get(upstream.url, proxies={"all": proxy.url})
    assert (proxy.requests, upstream.calls()) == ([], [])


def test_refusals_do_not_open_the_circuit_for_callers_who_may_call_that_host(configure, upstream):
    configure(outbound={"breaker": {"minimum_calls": 1}})
    with pytest.raises(NotPublic):
        session(public_only=True).get(upstream.url)
    assert session().get(upstream.url).text == "allowed"
