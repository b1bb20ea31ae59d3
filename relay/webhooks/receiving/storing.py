"""Stores webhooks together with the jobs and deliveries that handle them."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction

from jobs import control
from jobs.models import Job
from jobs.models import State as JobState
from jobs.sql import batches
from relay.config import config
from relay.deliveries import intake
from relay.deliveries.fingerprints import Write
from relay.deliveries.group_commit import GroupCommit
from relay.errors import Refusal
from relay.models import Webhook
from relay.routes import find_route
from relay.webhooks.receiving import signatures
from seawall.identities import Identity
from seawall.processes.state import per_process

FORWARDER = Identity(None, "(webhooks.forward)", frozenset(), operator=False)  # No user can have this name.

_HANDLERS = ("job_id", "delivery_id")
_PROVIDERS_HEADERS = ("x-github-", "x-shopify-", "shopify-", "x-slack-", "x-twilio-", "i-twilio-")


def store(webhooks: Sequence[Webhook]) -> list[bool]:
    """Whether each is new. It is safe to repeat, because a repeat finds the rows there and adds nothing."""
    with transaction.atomic():
        # A concurrent copy waits here for this transaction. The order prevents deadlocks.
        stored = batches.insert(sorted(webhooks, key=lambda it: (it.provider_id, it.digest, it.source)))
        new = [webhook for webhook in webhooks if webhook.id in stored]
        _enqueue(new)
        _forward(new)
        batches.update(new, _HANDLERS)
    return [webhook.id in stored for webhook in webhooks]


group_commit = per_process(lambda: GroupCommit(store))


def replay(webhook: Webhook) -> None:
    """Handle a stored webhook again, as its source is configured now."""
    if webhook.source not in config().webhooks.sources:
        raise Refusal(f"The configuration no longer has the source {webhook.source}.")
    with transaction.atomic():
        # The lock keeps it from being pruned meanwhile.
        if not Webhook.objects.filter(id=webhook.id).update(handled_at=None):
            raise Refusal("The webhook has been pruned.")
        webhook.refresh_from_db(fields=["job_id", "handled_at"])
        if not _retry_failed_job(webhook):
            webhook.job_id = None
            _enqueue([webhook])
        webhook.delivery_id = None
        _forward([webhook])
        batches.update([webhook], _HANDLERS)


def _retry_failed_job(webhook: Webhook) -> bool:
    """A failed job holds its order key, so a new one would wait behind it. It is retried or cancelled."""
    jobs = Job.objects.filter(state=JobState.FAILED).only("name")
    if webhook.job_id is None or (failed := jobs.filter(id=webhook.job_id).first()) is None:
        return False
    if failed.name == config().webhooks.sources[webhook.source].job and control.retry(failed.id):
        return True
    control.cancel(failed.id, by="a replay of its webhook")
    return False


def _enqueue(webhooks: Sequence[Webhook]) -> None:
    sources = config().webhooks.sources
    for name in sorted({name for webhook in webhooks if (name := sources[webhook.source].job)}):
        own = [webhook for webhook in webhooks if sources[webhook.source].job == name]
        calls: list[Any] = [(str(webhook.id), _order_key(webhook) or None) for webhook in own]
        for webhook, job in zip(own, control.enqueue_each(name, calls), strict=True):
            webhook.job_id = job.id


def _forward(webhooks: Sequence[Webhook]) -> None:
    sources = config().webhooks.sources
    forwarded = [webhook for webhook in webhooks if sources[webhook.source].forward]
    # Each locks its order key, so this order prevents deadlocks. Those with one key keep their own order.
    for webhook in sorted(forwarded, key=_order_key):
        webhook.delivery_id = intake.accept(_forwarded(webhook))[0].id


def _order_key(webhook: Webhook) -> str:
    key = webhook.order_key.replace("{", "(")  # A job would take it for a template.
    return key and signatures.fitted(f"webhook:{webhook.source}:{key}")


def _forwarded(webhook: Webhook) -> intake.Submission:
    source = config().webhooks.sources[webhook.source]
    assert source.forward is not None
    route, scheme = find_route(source.forward.upstream), signatures.scheme_of(source)
    assert route is not None, "The configuration has checked it."
    headers = {
        name: value
        for name, value in webhook.stored_headers.items()
        if name.startswith(_PROVIDERS_HEADERS) or name in ("content-type", scheme.type_header)
    }
    headers |= {"seawall-source": webhook.source, "seawall-type": webhook.type}
    sendable = {name: it for name, it in headers.items() if it and it.isascii() and it.isprintable()}
    write = Write("POST", source.forward.path, sendable, webhook.body, order_key=_order_key(webhook))
    return intake.prepare(route, FORWARDER, write)
