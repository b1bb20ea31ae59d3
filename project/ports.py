"""Checks and chooses TCP ports on the loopback interface."""

import errno
import os
import random
import socket
from contextlib import suppress

from project.errors import LaunchError

LOOPBACK = "127.0.0.1"


def check_port(port: int, option: str) -> None:
    if not 1 <= port <= 65535:
        raise LaunchError(f"{option} must be between 1 and 65535.")
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        in_use = error.errno == errno.EADDRINUSE
        cause = "is in use" if in_use else f"cannot be used ({os.strerror(error.errno or 0)})"
        raise LaunchError(f"Port {port} {cause}. Choose another with {option}.") from None


def listen(port: int) -> socket.socket:
    listener = socket.create_server((LOOPBACK, port), backlog=2048)
    # uvicorn assumes that an inherited socket is a Unix socket, so it does not set TCP_NODELAY. Accepted
    # connections inherit the option from the listener.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def free_port() -> int:
    """Pick a port below the ephemeral range, so that no outgoing connection takes it before it is used."""
    for port in random.sample(range(12000, 32000), 1000):
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port
    raise LaunchError(f"No port is free on {LOOPBACK}.")
