"""Writes through other libraries than HTTP clients. `test_stopping` has those, under real servers."""

import smtplib
import socket
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context

import kombu
import pytest

from inbound import control
from inbound.server import libraries
from inbound.server.handler import MAY_PARK, parks_until
from seawall import Cancelled, problems
from seawall.limits.thread_budget import OverBudget
from seawall.sql import commits


@contextmanager
def in_view():
    libraries.watch_imported()
    active = control.Control("GET", 60)
    with active.scope, commits.reporting_to(active):
        yield active


def send_email():
    ours, servers = socket.socketpair()
    with ours, servers:
        servers.sendall(b"354 Go on\r\n250 Accepted\r\n")
        client = smtplib.SMTP(local_hostname="localhost")
        client.sock = ours
        try:
            client.data("Welcome")
        finally:
            client.close()


def publish_message():
    with kombu.Connection("memory://") as connection:
        connection.Producer().publish("welcome", routing_key="nobody")


@pytest.mark.parametrize("send", [send_email, publish_message])
def test_a_message_is_a_write_and_is_not_sent_for_a_cancelled_request(send):
    with in_view() as active:
        send()
        active.client_left()
        assert active.scope.reason is None
    with in_view() as active:
        active.client_left()
        with pytest.raises(Cancelled):
            send()
        assert not active.wrote
    send()  # Outside a view, nothing changes.


def test_a_view_that_has_written_is_not_parked_to_run_again(rf):
    error = OverBudget("The key is crowded.", Future())
    request, response = rf.get("/", **{MAY_PARK: True}), problems.answer(error)
    context, active = copy_context(), control.Control("GET", 60)
    context.run(control.current.set, active)
    assert context.run(parks_until, request, response) is error.retry_when
    active.committed()
    assert context.run(parks_until, request, response) is None
