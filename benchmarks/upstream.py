"""An upstream that answers after 100 ms and costs almost nothing, so that it is never the limit.

It runs in a process of its own. It answers 503 for the path /down, and 200 for any other.
The path /now is answered at once, /second after a second and /five after five. /hang takes ten minutes,
and /gigabyte is that large.
The path /busy has four workers that take 0.2 s each, in order, and do not notice that a caller has left.
"""

import asyncio
import heapq
import sys
import time
from pathlib import Path

import httptools
import uvloop

from seawall.processes.descriptors import raise_descriptor_limit

LATENCY = 0.1
BUSY_WORKERS, BUSY_TAKES = 4, 0.2
BUSY_CAPACITY = BUSY_WORKERS / BUSY_TAKES
_LATENCIES = {b"/now": 0, b"/second": 1, b"/five": 5, b"/hang": 600}
_ANSWER = b"HTTP/1.1 %s\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}"


class SlowUpstream:
    def __init__(self, site):
        self._file = site.folder / "arrivals"
        process = site.start("upstream", "-m", __name__, self._file)
        self.url = process.wait_for_log(r"(http://\S+)\n")[1]

    def arrivals(self, path):
        """When each request for `path` or a path beneath it came, in Unix seconds."""
        lines = (line.split() for line in self._file.read_text().split("\n")[:-1])
        return [float(at) for target, at in lines if f"{target}/".startswith(f"{path}/")]


class _Connection(asyncio.Protocol):
    free_at = [0.0] * BUSY_WORKERS  # A heap, which all connections share.

    def __init__(self, log):
        self._log, self._path = log, b""
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_url(self, part):
        self._path += part

    def on_message_complete(self):
        path, self._path = self._path, b""
        self._log.write(b"%s %.6f\n" % (path, time.time()))
        if path == b"/gigabyte":
            self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % 2**30)
            self._transport.writelines([bytes(2**20)] * 2**10)
            return
        status = b"503 Service Unavailable" if path == b"/down" else b"200 OK"
        latency = _LATENCIES.get(path.partition(b"?")[0], LATENCY)
        if path.startswith(b"/busy"):
            done_at = max(self.free_at[0], time.monotonic()) + BUSY_TAKES
            heapq.heapreplace(self.free_at, done_at)
            latency = done_at - time.monotonic()
        asyncio.get_running_loop().call_later(latency, self._answer, status)

    def _answer(self, status):
        if not self._transport.is_closing():
            self._transport.write(_ANSWER % status)


async def _serve(log):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Connection(log), "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    raise_descriptor_limit(8192)
    with Path(sys.argv[1]).open("ab", buffering=0) as file:
        uvloop.run(_serve(file))
