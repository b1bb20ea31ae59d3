"""What the REST API and the command do to webhooks, with the audit record of it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db import transaction

from jobs import JobError
from relay.errors import Refusal
from relay.models import Delivery, Endpoint, Message, Webhook
from relay.webhooks import listing, sealing
from relay.webhooks.receiving import storing
from relay.webhooks.sending import endpoints, publishing
from seawall import operators
from seawall.config.values import DurationLike
from seawall.errors import Unavailable


class Missing(Refusal):
    status_code = 404
    default_code = "not_found"


class WrongState(Refusal):
    status_code = 409
    default_code = "wrong_state"


@dataclass(frozen=True)
class Publisher:
    """Someone who manages endpoints. With an `owner`, the endpoints of all others do not exist for them."""

    actor: str
    owner: str | None = None
    recorded: bool = True

    def endpoints(self) -> Any:
        return Endpoint.objects.all() if self.owner is None else Endpoint.objects.filter(owner=self.owner)

    def endpoint(self, id: UUID, *, lock: bool = False) -> Endpoint:
        rows = self.endpoints().select_for_update(no_key=True) if lock else self.endpoints()
        endpoint: Endpoint | None = rows.filter(id=id).first()
        if endpoint is None:
            whose = "There is" if self.owner is None else "This owner has"
            raise Missing(f"{whose} no endpoint {id}. It may have been deleted.")
        return endpoint

    def message(self, id: UUID, message_id: UUID) -> Delivery:
        found = Delivery.objects.filter(endpoint_id=self.endpoint(id).id, message_id=message_id)
        if not (deliveries := list(found.order_by())):
            raise Missing(f"The endpoint has no message {message_id}. It may have been pruned.")
        return deliveries[0]

    @transaction.atomic
    def subscribe(
        self, url: str, types: Iterable[str] = ("*",), description: str = "", owner: str | None = None
    ) -> Endpoint:
        endpoint = endpoints.create(self._owner(owner), url, types, description)
        self._record("endpoints.create", str(endpoint))
        return endpoint

    def change(self, id: UUID, **changes: Any) -> Endpoint:
        with self._acting("change", id, note=f": {', '.join(changes) or 'nothing'}"):
            return endpoints.change(id, **changes)

    def unsubscribe(self, id: UUID) -> None:
        with self._acting("delete", id):
            endpoints.delete(id)

    def rotate_secret(self, id: UUID, overlap: DurationLike = "1d") -> Endpoint:
        with self._acting("rotate-secret", id):
            return endpoints.rotate_secret(id, overlap)

    def disable(self, id: UUID) -> Endpoint:
        with self._acting("disable", id):
            return endpoints.disable(id, "The site disabled it.")

    def enable(self, id: UUID, send_missed: bool = False) -> Endpoint:
        with self._acting("enable", id, note=" and send what it missed" if send_missed else ""):
            return endpoints.enable(id, send_missed=send_missed)

    def send_test(self, id: UUID) -> Delivery:
        with self._acting("test", id) as endpoint:
            _check_can_send(endpoint)
            return self.message(id, publishing.send_test(endpoint).id)

    def resend(self, id: UUID, message_id: UUID) -> Delivery:
        with self._acting("resend", id, note=f": message {message_id}") as endpoint:
            delivery = self.message(id, message_id)
            _check_can_send(endpoint)
            if not endpoints.send_again(Delivery.objects.filter(id=delivery.id)):
                raise WrongState("The message is being sent now. Wait for that attempt to end.")
            return self.message(id, message_id)

    @transaction.atomic
    def publish(self, type: str, data: Any, owner: str | None = None, key: str | None = None) -> Message:
        message = publishing.publish(type, data, self._owner(owner), key)
        if message.is_new:
            self._record("webhooks.publish", f"{message} for {message.owner}")
        return message

    @contextmanager
    def _acting(self, verb: str, id: UUID, note: str = "") -> Iterator[Endpoint]:
        """The lock keeps the endpoint from being disabled or deleted between a check and the act."""
        with transaction.atomic():
            endpoint = self.endpoint(id, lock=True)
            yield endpoint
            self._record(f"endpoints.{verb}", f"{endpoint}{note}")

    def _owner(self, given: str | None) -> str:
        if given is None and self.owner is None:
            raise Refusal("`owner` is required, in the body or the query.")
        owner = endpoints.text("owner", self.owner if given is None else given)
        if self.owner not in (None, owner):
            raise Refusal("`owner` differs from the one that the request is pinned to.")
        return owner

    def _record(self, action: str, target: str) -> None:
        if self.recorded:
            operators.record(self.actor, action, target)


def _check_can_send(endpoint: Endpoint) -> None:
    if not endpoint.is_enabled:
        raise WrongState(f"{endpoints.DISABLED}. Enable it first.", "endpoint_disabled")
    sealing.unseal(endpoint.sealed)


def received(id: UUID) -> Webhook:
    if (webhook := listing.with_state(Webhook.objects.filter(id=id)).first()) is None:
        raise Missing(f"There is no webhook {id}. It may have been pruned.")
    return webhook


@transaction.atomic
def replay(id: UUID, actor: str) -> Webhook:
    # The lock lets the second of two replays see the first one's job.
    list(Webhook.objects.filter(id=id).select_for_update().values_list("id"))
    webhook: Any = received(id)
    if webhook.state == listing.PENDING:
        raise WrongState("The webhook is still being handled. Wait, or cancel its job or delivery.")
    try:
        storing.replay(webhook)
    except (Refusal, JobError) as error:
        if isinstance(error, Unavailable):
            raise
        raise WrongState(str(error), "conflict") from error
    operators.record(actor, "webhooks.replay", str(id))
    return received(id)
