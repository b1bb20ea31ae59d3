import os

from jobs import job, steps
from project.drill.common import checkout, journal
from project.drill.common.models import Effect
from seawall import cancellation


@job(name="drill.work", atomic=True)
def work(kind: str, name: str, seconds: float) -> None:
    journal.note(f"{kind} began")
    cancellation.sleep(seconds)
    Effect.objects.create(kind=kind, name=name)


@job(name="drill.tick", every=1)
def tick() -> None:
    journal.note("tick")


@job(name="drill.checkout")
def check_out(name: str) -> None:
    checkout.arrive("reserve", name)
    steps.run("reserve", checkout.write, "reserve", name, atomic=True)
    checkout.arrive("charge", name)
    steps.run("charge", call, "charge", name)
    checkout.arrive("label", name)
    steps.run("label", call, "label", name)
    checkout.arrive("receipt", name)
    steps.run("receipt", checkout.write, "receipt", name, atomic=True)


def call(step: str, name: str) -> None:
    checkout.call(step, name, os.environ["UPSTREAM"], steps.idempotency_key())
