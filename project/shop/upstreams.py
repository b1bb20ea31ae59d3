"""Stands in for the weather, mail, card and parcel services: `python -m project.shop.upstreams PORT`."""

import json
import random
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

CITIES = ("Lyon", "Nairobi", "Osaka", "Quito")
FORECAST_TAKES = 0.6
MAX_MESSAGE_LENGTH = 4096
EFFECTS = {
    "/mail/messages": "mail sent",
    "/cards/charges": "card charged",
    "/cards/refunds": "card refunded",
    "/carrier/labels": "label bought",
    "/carrier/voids": "label voided",
}

sent: deque[str] = deque(maxlen=10_000)
sending = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        city = parse_qs(url.query).get("city", [""])[0].strip().title()
        if url.path != "/weather/forecast" or city not in CITIES:
            return self.send_error(404)
        time.sleep(FORECAST_TAKES)
        sky = random.choice(["clear", "cloudy", "rain"])
        return self.send_json({"city": city, "sky": sky, "celsius": random.randint(5, 30)})

    def do_POST(self) -> None:
        length, key = self.headers.get("Content-Length", ""), self.headers.get("Idempotency-Key")
        if self.path not in EFFECTS:
            return self.send_error(404)
        if not (key and length.isdecimal() and int(length) <= MAX_MESSAGE_LENGTH):
            return self.send_error(400, "Send a short message with an Idempotency-Key")
        message = self.rfile.read(int(length))
        if self.path == "/carrier/labels" and not any(f'"{city}"'.encode() in message for city in CITIES):
            return self.send_error(422, "No delivery to that city")
        with sending:
            if key not in sent:
                sent.append(key)
                self.log_message("%s: %s", EFFECTS[self.path], message.decode(errors="replace"))
        return self.send_json({"id": key})

    def send_json(self, value: object) -> None:
        body = json.dumps(value).encode()
        with suppress(ConnectionError):  # The caller has left.
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
    sys.stderr.write(f"Listening on port {server.server_port}.\n")
    server.serve_forever()
