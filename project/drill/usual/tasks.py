import time

import requests
from celery import shared_task

from project.drill.common import journal
from project.drill.common.models import Effect


@shared_task
def work(kind: str, name: str, seconds: float) -> None:
    journal.note(f"{kind} began")
    time.sleep(seconds)
    Effect.objects.create(kind=kind, name=name)


@shared_task(name="tick")
def tick() -> None:
    journal.note("tick")


@shared_task(autoretry_for=(requests.RequestException,), max_retries=10, default_retry_delay=1)
def put(url: str, values: dict[str, str]) -> None:
    requests.put(url, json=values, timeout=10).raise_for_status()
