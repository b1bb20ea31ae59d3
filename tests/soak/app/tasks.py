from soaked.models import Effect, Run

from jobs import job
from relay import webhooks
from seawall import cancellation


@job(name="soaked.post", atomic=True, retry_delay=0.5)
def post(label: str) -> None:
    Effect.objects.create(label=label)
    cancellation.sleep(0.03)  # So that faults find it between its write and its commit.


@job(name="soaked.on_webhook", atomic=True, retry_delay=0.5)
def on_webhook(id: str) -> None:
    Effect.objects.create(label=webhooks.received(id).json["label"])
    cancellation.sleep(0.03)


@job(name="soaked.apply", atomic=True, order_key="account:{account}", retry_delay=0.5)
def apply(account: int, version: int) -> None:
    cancellation.sleep(0.03 * (version % 2))  # So that the next would overtake it, if it ran beside it.
    Run.objects.create(job="apply", key=account, version=version)


@job(
    name="soaked.index", atomic=True, debounce=0.3, max_debounce=1, debounce_key="{account}", retry_delay=0.5
)
def index(account: int, version: int) -> None:
    Run.objects.create(job="index", key=account, version=version)
    cancellation.sleep(0.03)


@job(name="soaked.report", fair_key="tenant:{tenant}", retry_delay=0.5)
def report(tenant: str) -> None:
    cancellation.sleep(0.01)


@job(name="soaked.tick", every=1)
def tick() -> None: ...
