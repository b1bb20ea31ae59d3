import time

import requests
from celery import Task, shared_task

from project.drill.common import checkout, journal
from project.drill.common.models import Effect
from project.drill.usual.settings import UPSTREAM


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


# The links of a chain. Their messages outlive a dead worker, and a message that is sent again keeps its id.
@shared_task(acks_late=True, reject_on_worker_lost=True)
def write(step: str, name: str) -> None:
    checkout.arrive(step, name)
    checkout.write(step, name)


@shared_task(
    bind=True, acks_late=True, reject_on_worker_lost=True, autoretry_for=(requests.RequestException,)
)
def call(task: "Task[[str, str], None]", step: str, name: str) -> None:
    checkout.arrive(step, name)
    checkout.call(step, name, UPSTREAM, str(task.request.id))
