"""The private parts of uvicorn's httptools protocol. tests/inbound/test_connections.py checks them."""

from contextlib import suppress

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class UpgradeIgnoringProtocol(HttpToolsProtocol):
    """Serves a request that offers an upgrade, other than to a WebSocket, as if it had no `Upgrade` header.

    httptools ends such a request at its head, so uvicorn would lose the body or take it for the next
    request. Here that first reading is dropped, and a new parser gets the head without the header.
    """

    _plain_head = b""  # Set between the end of such a head and its second reading.

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except httptools.HttpParserError:
            message = "Invalid HTTP request received."
            self.logger.warning(message)
            self.send_400_response(message)
        except httptools.HttpParserUpgrade:
            if self._should_upgrade():
                self.handle_websocket_upgrade()
            else:
                self._unsupported_upgrade_warning()

    def on_headers_complete(self) -> None:
        # The parser takes every CONNECT for an upgrade, with or without the header.
        if (
            self.parser.should_upgrade()
            and not self._should_upgrade()
            and self.parser.get_method() != b"CONNECT"
        ):
            version = self.parser.get_http_version().encode()
            lines = [b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)]
            lines += [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self._plain_head = b"\r\n".join(lines) + b"\r\n\r\n"
        else:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self._plain_head:
            super().on_message_complete()

    def _parse(self, data: bytes | memoryview) -> None:
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                if not self._plain_head:
                    raise
                data = memoryview(data)[upgrade.args[0] :]
            # The old parser would ignore everything after a request with `Connection: close`.
            self.parser = httptools.HttpRequestParser(self)
            with suppress(AttributeError):  # As uvicorn does. httptools has it from 0.6.3.
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            head, self._plain_head = self._plain_head, b""
            self.parser.feed_data(head)
