"""Stands in for the weather, mail, card and parcel services, and for a customer who wants webhooks.

`seawall up --demo` runs it as `python -m project.shop.upstreams PORT SHOP_PORT`.
"""

import base64
import hmac
import json
import os
import random
import sys
import threading
import time
from collections import deque
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

CITIES = ("Lyon", "Nairobi", "Osaka", "Quito")
FORECAST_TAKES = 0.6
MAX_MESSAGE_LENGTH = 4096
TOLERANCE = 300  # Seconds, for a webhook's timestamp.
EFFECTS = {
    "/mail/messages": "mail sent",
    "/cards/charges": "card charged",
    "/cards/refunds": "card refunded",
    "/carrier/labels": "label bought",
    "/carrier/voids": "label voided",
}

sent: deque[str] = deque(maxlen=10_000)
sending = threading.Lock()


def signature(secret: str, id: str, timestamp: str, body: bytes) -> str:
    """By Standard Webhooks."""
    key = base64.b64decode(secret.removeprefix("whsec_"))
    return "v1," + base64.b64encode(hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")).decode()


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
        if not (length.isdecimal() and int(length) <= MAX_MESSAGE_LENGTH):
            return self.send_error(400, "Send a short message")
        message = self.rfile.read(int(length))
        if self.path == "/cards/confirmations":
            return self.send_webhook(message)
        if self.path == "/customer/hooks":
            return self.receive_webhook(message)
        if self.path not in EFFECTS:
            return self.send_error(404)
        if not key:
            return self.send_error(400, "Send an Idempotency-Key")
        if self.path == "/carrier/labels" and not any(f'"{city}"'.encode() in message for city in CITIES):
            return self.send_error(422, "No delivery to that city")
        return self.act_once(key, EFFECTS[self.path], message)

    def send_webhook(self, message: bytes) -> None:
        """The card partner confirms a payment. A second confirmation has the same id, and so is a repeat."""
        try:
            payment = int(json.loads(message)["payment"])
        except (ValueError, LookupError, TypeError, OverflowError):
            return self.send_error(400, "Name a payment")
        id, now = f"confirmed-{payment}", str(int(time.time()))
        body = json.dumps({"type": "charge.confirmed", "data": {"payment": payment}}).encode()
        headers = {
            "Content-Type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": signature(os.environ["SHOP_CARDS_SECRET"], id, now, body),
        }
        try:
            with closing(HTTPConnection("127.0.0.1", int(sys.argv[2]), timeout=5)) as shop:
                shop.request("POST", "/webhooks/cards", body, headers)
                status = shop.getresponse().status
        except (OSError, HTTPException):
            return self.send_error(502, "The shop did not answer the webhook")
        if status != 200:
            return self.send_error(502, f"The shop answered the webhook with {status}")
        return self.send_json({"id": id})

    def receive_webhook(self, message: bytes) -> None:
        """The customer hears that an order has shipped."""
        id, at, given = (self.headers.get(f"webhook-{it}", "") for it in ("id", "timestamp", "signature"))
        expected = signature(os.environ["SHOP_ENDPOINT_SECRET"], id, at, message).encode()
        is_signed = any(hmac.compare_digest(expected, it.encode()) for it in given.split())
        if not is_signed or abs(time.time() - int(at)) > TOLERANCE:
            return self.send_error(401, "A bad or old signature")
        return self.act_once(id, "webhook verified", message)

    def act_once(self, key: str, effect: str, message: bytes) -> None:
        with sending:
            if key not in sent:
                sent.append(key)
                self.log_message("%s: %s", effect, message.decode(errors="replace"))
        self.send_json({"id": key})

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
