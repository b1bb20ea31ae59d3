"""Fetches a response for the cache, and tells the cache what it may do with it."""

import json
import time
from collections.abc import Collection, Mapping
from http import HTTPStatus

from requests import Response

import outbound
from cache_app import current_load
from outbound.forwarding import is_decoded, read_whole
from relay.admission.request import Incoming
from relay.messages import rewriting
from relay.messages.responses import UpstreamResponse
from relay.proxy import calls
from relay.reads import freshness
from seawall import problems
from seawall.cancellation.io_modes import IOMode
from seawall.errors import SeawallError

# Status, headers, body and `Freshness`, in plain tuples so that stored pickles name none of our classes.
Stored = tuple[int, dict[str, str], bytes, tuple[float, ...]]

# Two statuses mark entries that hold no response.
STREAM = 0  # It is endless or too large for the cache, so its callers stream it themselves.
VARIES = 1  # It varies by headers that the key leaves out, so it is under a key that covers them.

_FINAL_STATUSES = range(200, 600)
_NEVER = tuple(freshness.Freshness(0))


class UpstreamFailed(SeawallError):
    """Raised by the loader for a failure status, because the cache serves stale only on an exception.

    Waiters in other processes receive only its numeric and short text attributes, and None for the rest.
    """

    def __init__(self, response: UpstreamResponse, *, private: bool) -> None:
        super().__init__(f"The upstream answered {response.status}.")
        self.status = response.status
        self.retry_after = response.headers.get("retry-after")
        described = {name: it for name, it in response.headers.items() if name.startswith("content-")}
        self.headers = None if private else json.dumps(response.headers)
        self.shared = None if private else json.dumps([described, response.body.decode("latin-1")])

    def response(self, fetched: UpstreamResponse | None = None) -> UpstreamResponse:
        """`fetched` is the whole response, for the caller whose own call this was."""
        is_final = self.status in _FINAL_STATUSES
        if fetched and is_final:
            return fetched
        own = {"retry-after": self.retry_after} if self.retry_after else {}
        if self.shared is not None and is_final:
            received, text = json.loads(self.shared)
            return UpstreamResponse(
                self.status, json.loads(self.headers or "{}") | received | own, text.encode("latin-1")
            )
        status = self.status if is_final and self.status in list(HTTPStatus) else 502
        body = problems.document(status, "upstream_failed", str(self))
        return UpstreamResponse(status, {"content-type": problems.CONTENT_TYPE} | own, body)


class Loader:
    def __init__(
        self, request: Incoming, method: str, headers: Mapping[str, str], body: bytes, varied: Collection[str]
    ) -> None:
        self._request, self._method, self._headers, self._body = request, method, headers, body
        self._varied = varied
        self.fetched: UpstreamResponse | None = None  # For this caller. Others get what is stored of it.
        self.revalidated = False
        self.buffering = calls.Buffering(request.route)

    async def load(self, io: IOMode) -> Stored:
        load, route, settings = current_load(), self._request.route, self._request.settings
        before = UpstreamResponse(*load.stale.value[:3]) if load.stale else None
        condition = freshness.revalidation(before) if before and self._method == "GET" else {}
        started = time.monotonic()
        raw, response = await self._call(condition, io)
        load.drop_stale()  # Otherwise the next outage would serve what the upstream has deleted or forbidden.
        if raw is None:
            load.ttl = settings.read_ttl or freshness.DEFAULT_TTL
            return STREAM, {}, b"", _NEVER
        if before and condition and response.status == 304:
            self.revalidated = True
            response = before._replace(headers=freshness.confirmed(before.headers, response.headers))
        self.fetched = response
        status, received, body = response
        # The rules read two headers that no caller gets.
        ruled = received | {name: raw.headers[name] for name in ("date", "set-cookie") if name in raw.headers}
        # Another caller must not be given this one's request id.
        shared = route.headers.shareable(received)
        if freshness.is_failure(status):
            raise UpstreamFailed(response._replace(headers=shared), private=freshness.is_private(ruled))
        life = freshness.freshness(status, ruled, settings, time.time(), time.monotonic() - started)
        if life is None:
            load.keep_private()
            return status, shared, body, _NEVER
        stale_for = max(life.stale_if_error, life.stale_while_revalidate)
        if self._method == "GET" and freshness.revalidation(response):
            stale_for = max(stale_for, freshness.KEPT_FOR_REVALIDATION)
        varied = {*filter(route.headers.is_unkeyed, freshness.varies_by(received)), *self._varied}
        if len(varied) > len(self._varied):
            load.ttl = life.ttl + stale_for + freshness.DEFAULT_TTL
            return VARIES, {"vary": ",".join(sorted(varied))}, b"", _NEVER
        load.ttl = life.ttl
        load.keep_stale_for(stale_for)
        if not life.ttl and settings.read_ttl != 0:
            load.skip_sharing()
        return status, shared, body, tuple(life)

    async def _call(
        self, condition: Mapping[str, str], io: IOMode
    ) -> tuple[Response | None, UpstreamResponse]:
        """The first is None if the response has to be streamed."""
        request, route, streams = self._request, self._request.route, self._request.settings.stream
        sent, unread = {**self._headers, **condition}, (None, UpstreamResponse(STREAM, {}, b""))
        try:
            with await calls.read(
                route, self._method, request.target, sent, self._body, io, streams, self.buffering
            ) as raw:
                if streams and _cannot_be_held(raw, route.relay.max_response_size):
                    return unread
                body = await read_whole(raw)
        except outbound.ResponseTooLarge:
            if streams:
                return unread
            raise
        status, decoded = raw.status_code, is_decoded(raw)
        received = route.headers.to_caller(status, raw.headers, decoded=decoded)
        replacer = rewriting.secret_replacer(route, status, received)
        redacted = replacer.whole(body) if replacer else body
        if decoded or redacted != body:
            received = rewriting.of_changed_body(received)
        return raw, UpstreamResponse(status, received, redacted)


def _cannot_be_held(response: Response, limit: int) -> bool:
    length = response.headers.get("content-length", "")
    is_endless = response.headers.get("content-type", "").startswith("text/event-stream")
    return is_endless or (length.isdecimal() and len(length) < 20 and int(length) > limit)
