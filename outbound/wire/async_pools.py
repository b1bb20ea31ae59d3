"""aiohttp's sessions and connection pools: one for each client on each event loop."""

import asyncio
import math
import socket
import ssl
from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection

from outbound.causes import Phase
from outbound.pipeline.call import Call
from outbound.upstream.client import Client
from outbound.wire import async_parser, public_addresses, tls
from outbound.wire.aiohttp_internals import use_parser
from outbound.wire.checked_writes import CheckedTransport
from outbound.wire.connecting import resolver
from outbound.wire.keep_alive import ConnectionAge
from seawall import Cancelled, cancellation
from seawall.cancellation.io_modes import SYNC, start_task
from seawall.processes.state import per_process
from seawall.sql import commits

MAX_IDLE = 30.0


@dataclass(slots=True)
class Sending:
    """aiohttp has no way to pass an argument from a request down to its connector, so this is a variable."""

    call: Call
    age: ConnectionAge | None = None

    @property
    def networks(self) -> public_addresses.Networks | None:
        return self.call.policy.allow_networks if self.call.policy.public_only else None


sending: ContextVar[Sending] = ContextVar("seawall_sending")


class _Resolver(AbstractResolver):
    """aiohttp's own would fill the loop's default executor while a DNS server hangs."""

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        now = sending.get()
        now.call.progress.phase = Phase.DNS
        lookup = resolver(now.networks).start(host, port)
        await now.call.io.wait(lookup)
        return [
            {"hostname": host, "host": at[0], "port": port, "family": family, "proto": protocol, "flags": 0}
            for family, _, protocol, _, at in public_addresses.allowed(lookup.result(), now.networks)
        ]

    async def close(self) -> None:
        pass


def _new_socket(address: public_addresses.AddressInfo) -> socket.socket:
    now = sending.get()
    now.call.progress.phase = Phase.CONNECT
    public_addresses.allowed([address], now.networks)  # aiohttp does not pass an IP address to the resolver.
    return socket.socket(*address[:3])


class _Connector(aiohttp.TCPConnector):
    reports_own_writes = True  # For `inbound.server.libraries`.

    def __init__(self, client: Client) -> None:
        super().__init__(
            limit=0,  # The pipeline has the limit.
            resolver=_Resolver(),
            use_dns_cache=False,
            socket_factory=_new_socket,
            keepalive_timeout=min(MAX_IDLE, client.policy.connection_lifetime),
            timeout_ceil_threshold=math.inf,
        )
        self._ages: WeakKeyDictionary[Any, ConnectionAge] = WeakKeyDictionary()
        use_parser(self, async_parser.parse)

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        now = sending.get()
        while True:
            connection = await super().connect(*args, **kwargs)
            now.age = self._ages.get(connection.protocol)
            if now.age is None:
                now.age = self._ages[connection.protocol] = ConnectionAge()
            elif now.age.is_stale(now.call.policy, now.call.is_read):
                connection.close()
                continue
            try:
                cancellation.check()  # A stage's thread may have reported already that nothing was sent.
                if not now.call.is_read:
                    commits.begin_sending()
            except Cancelled:
                connection.close()
                raise
            _start_request(connection.protocol, now.call)
            return connection


def _start_request(protocol: Any, call: Call) -> None:
    call.progress.phase, protocol.on_status = Phase.RESPONSE, call.progress.answered
    if call.options.before_send and protocol.transport is not None:
        protocol.transport = CheckedTransport(protocol.transport, call)
    else:
        call.progress.sent = True


class _LoopSessions:
    def __init__(self, on_close: Callable[[], object]) -> None:
        self.sessions: dict[tuple[Client, bool], aiohttp.ClientSession] = {}
        self.lifetime = self._until_shutdown()
        self._on_close = on_close
        _unclosed.add(self)

    async def _until_shutdown(self) -> AsyncGenerator[None, None]:
        """A loop closes its unfinished async generators before it ends, and offers no other such hook."""
        try:
            yield
        finally:
            self._on_close()
            _unclosed.discard(self)
            for session in self.sessions.values():
                await session.close()

    async def close(self) -> None:
        await self.lifetime.aclose()


# A forked child must never collect these. aiohttp would take their sockets out of the loop's selector,
# which the child shares with its parent, and the parent would get no more answers on them.
_unclosed: set[_LoopSessions] = set()


class AsyncPools:
    def __init__(self) -> None:
        self._loops: dict[asyncio.AbstractEventLoop, _LoopSessions] = {}
        self._contexts: dict[tuple[Client, bool], ssl.SSLContext] = {}

    async def session(self, call: Call) -> aiohttp.ClientSession:
        loop, key = asyncio.get_running_loop(), (call.client, call.policy.public_only)
        if (own := self._loops.get(loop)) is None:  # Under WSGI, each async view has a loop of its own.
            own = self._loops[loop] = _LoopSessions(lambda: self._loops.pop(loop, None))
            await anext(own.lifetime)
            for other in list(self._loops):  # A loop can also be closed without that shutdown.
                if other.is_closed() and (left := self._loops.pop(other, None)):
                    await left.close()
        if (session := own.sessions.get(key)) is None:
            session = own.sessions[key] = _new_session(call.client)
        return session

    async def context(self, call: Call, with_certificate: bool) -> ssl.SSLContext:
        key = call.client, with_certificate
        return self._contexts.get(key) or await call.io.shared_io(self._load_context, *key)

    def close(self) -> None:
        for loop, own in list(self._loops.items()):
            try:
                loop.call_soon_threadsafe(lambda own: start_task(own.close()), own)
            except RuntimeError:  # The loop has closed, so there is nothing to wait for.
                SYNC.run(own.close())

    def _load_context(self, client: Client, with_certificate: bool) -> ssl.SSLContext:
        context = tls.new_context(client.policy.tls, True, None if with_certificate else False)
        wrap_bio = context.wrap_bio

        def start_handshake(*args: Any, **kwargs: Any) -> ssl.SSLObject:
            if now := sending.get(None):
                now.call.progress.phase = Phase.TLS
            return wrap_bio(*args, **kwargs)

        context.wrap_bio = start_handshake  # type: ignore[method-assign]
        return self._contexts.setdefault((client, with_certificate), context)


async_pools = per_process(AsyncPools)


def _new_session(client: Client) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=_Connector(client),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
    )
    # Otherwise aiohttp itself sends a GET, PUT or DELETE again after a reset. It has no public switch.
    session._retry_connection = False
    return session
