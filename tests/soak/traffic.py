"""Clients that remember what they were told."""

import itertools
import random
import threading
import time
from collections import Counter
from contextlib import contextmanager

import requests

from tests.soak.webhooks import signed

PAUSE = 0.04
ORDER_KEYS = 3
MAX_TRIES = 100


class Traffic:
    def __init__(self, urls, tokens, seed):
        self._urls, self._tokens, self._seed = urls, tokens, seed
        self._stopped = threading.Event()
        self._numbers = itertools.count()
        self.statuses = Counter()
        self.jobs, self.payments, self.mails = [], [], []  # Those that were accepted.
        self.webhooks, self.messages, self.undone_messages = [], [], []
        self.orders = {}  # The order key of each accepted delivery, by its id, in the order of acceptance.
        self.pages, self.wrong_pages = 0, []
        self.prices_read, self.prices_written = [], []  # When the read began or the write ended, and what.

    @contextmanager
    def flowing(self):
        kinds = [self._page, self._page, self._price, self._reprice, self._job, self._payment, self._relay]
        kinds += [self._change, self._change, self._flood, self._webhook, self._publish]
        threads = [threading.Thread(target=self._repeat, args=each) for each in enumerate(kinds)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stopped.set()
            for thread in threads:
                thread.join()

    def _repeat(self, number, kind):
        chance = random.Random(f"{self._seed}-{number}")
        with requests.Session() as session:

            def call(method, path, caller="", headers=None, body=None):
                token = {"Authorization": f"Bearer {self._tokens[caller]}"} if caller else {}
                url = chance.choice(self._urls) + path
                try:
                    response = session.request(
                        method, url, data=body, headers=token | (headers or {}), timeout=4
                    )
                except requests.RequestException:
                    self.statuses["no answer"] += 1
                    return None
                self.statuses[response.status_code] += 1
                return response if response.ok else None

            while not self._stopped.wait(PAUSE):
                kind(call, chance)

    def _page(self, call, chance):
        caller, page = chance.choice(["", *self._tokens]), chance.choice(["shared", "public", "own"])
        if response := call("GET", f"/soaked/{page}", caller):
            self.pages += 1
            if response.text != caller:
                self.wrong_pages.append((page, caller, response.text))

    def _price(self, call, chance):
        began = time.monotonic()
        if response := call("GET", "/soaked/price"):
            self.prices_read.append((began, int(response.text)))

    def _reprice(self, call, chance):
        if response := call("POST", "/soaked/reprice"):
            self.prices_written.append((time.monotonic(), int(response.text)))
        self._stopped.wait(chance.uniform(0.2, 2))

    def _job(self, call, chance):
        label = f"job{next(self._numbers)}"
        if call("POST", f"/soaked/enqueue/{label}"):
            self.jobs.append(label)

    def _change(self, call, chance):
        """An account is busy for a few seconds and then left alone, so that there are many last changes."""
        account = int(time.monotonic() / 3) * ORDER_KEYS + chance.randrange(ORDER_KEYS)
        call("POST", f"/soaked/change/{account}{'?undo' if chance.random() < 0.2 else ''}")
        self._stopped.wait(0.1)

    def _flood(self, call, chance):
        call("POST", f"/soaked/flood/{next(self._numbers)}")
        self._stopped.wait(10)

    def _payment(self, call, chance):
        label = f"payment{next(self._numbers)}"
        if self._insist(call, "POST", f"/soaked/pay/{label}", "", {"Idempotency-Key": label}):
            self.payments.append(label)

    def _webhook(self, call, chance):
        label = f"webhook{next(self._numbers)}"
        if self._insist(call, "POST", "/webhooks/partner", "", *signed(label)):
            self.webhooks.append(label)
        self._stopped.wait(0.1)

    def _publish(self, call, chance):
        label = f"message{next(self._numbers)}"
        if chance.random() < 0.2:
            self.undone_messages.append(label)
            call("POST", f"/soaked/publish/{label}?undo")
        elif self._insist(call, "POST", f"/soaked/publish/{label}"):
            self.messages.append(label)
        self._stopped.wait(0.1)

    def _insist(self, call, *request):
        """Send it until it is accepted, and then once more. Returns whether it was accepted."""
        for _ in range(MAX_TRIES):
            if call(*request):
                call(*request)
                return True
            if self._stopped.wait(0.2):
                break
        return False

    def _relay(self, call, chance):
        call("GET", f"/relay/partner/items/{chance.randrange(20)}", "caller0")
        key = f"customer{chance.randrange(ORDER_KEYS)}"
        if response := call("POST", "/relay/partner/orders", "caller0", {"Seawall-Order-Key": key}):
            self.orders[response.json()["id"]] = key
        if response := call("POST", "/relay/mailer/mails", "caller0"):
            self.mails.append(response.json()["id"])
        self._stopped.wait(0.1)
