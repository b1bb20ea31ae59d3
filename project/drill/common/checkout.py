"""The steps of a checkout, which are the same on both sites. A checkout is named after where it is killed."""

import time
from pathlib import Path

import requests
from django.db import transaction

from project.drill.common import journal
from project.drill.common.models import Effect

LONGEST_PAUSE = 60


def arrive(step: str, checkout: str) -> None:
    """Call it outside a transaction, because a pause inside one would hold SQLite's only lock."""
    _pause_at(f"before-{step}", checkout)


def write(step: str, checkout: str) -> None:
    Effect.objects.create(kind=step, name=checkout)
    transaction.on_commit(lambda: _pause_at(f"after-{step}", checkout))


def call(step: str, checkout: str, upstream: str, key: str) -> None:
    headers = {"Idempotency-Key": key}
    requests.post(f"{upstream}/{step}/{checkout}", headers=headers, timeout=10).raise_for_status()
    _pause_at(f"after-{step}", checkout)


def _pause_at(boundary: str, checkout: str) -> None:
    """Wait to be killed, the first time that a checkout reaches its own boundary."""
    if boundary == checkout and not journal.count(Path(), boundary):
        journal.note(boundary)
        time.sleep(LONGEST_PAUSE)
