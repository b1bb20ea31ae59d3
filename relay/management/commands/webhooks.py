from collections.abc import Callable
from typing import Any
from uuid import UUID

from django.core.management.base import CommandParser

from relay.api import webhook_serializers as shapes
from relay.deliveries.states import State
from relay.models import Delivery, Endpoint, Webhook
from relay.webhooks import actions, listing
from relay.webhooks.sending import endpoints
from seawall.interfaces.commands import typed
from seawall.interfaces.commands.history import HistoryCommand
from seawall.interfaces.json_input import typed_value


class Command(HistoryCommand[Webhook]):
    help = "Look at received webhooks and replay them, manage customers' endpoints, and publish to them."
    select, noun = listing.WebhookSelection, "webhook"

    def add_verbs(self) -> None:
        self.add_list(self.newest)
        self.add_show(self.show)
        self.add_show(self.replay)

        self.add_paging(self.verb(self.endpoints)).add_argument("--owner", help="only this owner's")
        subscribe = self.verb(self.subscribe)
        subscribe.add_argument("owner", help="such as customer:7")
        subscribe.add_argument("url", help="where its messages go")
        change = self._on_endpoint(self.change)
        change.add_argument("--url", help="pending messages go there too")
        for parser in (subscribe, change):
            parser.add_argument("--types", nargs="+", metavar="PATTERN", help="such as 'invoice.*'")
            parser.add_argument("--description", help="a note for people")
        for method in (self.endpoint, self.unsubscribe, self.disable, self.test):
            self._on_endpoint(method)
        self._on_endpoint(self.enable).add_argument(
            "--send-missed", action="store_true", help="also send its failed messages again"
        )
        self._on_endpoint(self.rotate_secret).add_argument(
            "--overlap", default="1d", help="how long the old secret also signs; by default 1d"
        )

        publish = self.verb(self.publish)
        publish.add_argument("owner", help="whose endpoints get it")
        publish.add_argument("type", help="such as invoice.paid")
        publish.add_argument("data", type=typed(typed_value), help="""JSON such as '{"id": 9}'""")
        publish.add_argument("--idempotency-key", dest="key", help="the same one again publishes nothing")
        self.add_paging(self._on_endpoint(self.messages)).add_argument(
            "--state", type=str.lower, choices=State.values, help="only messages in this state"
        )
        for of_message in (self.message, self.resend):
            self._on_endpoint(of_message).add_argument(
                "message_id", type=typed(_id), metavar="MESSAGE", help="the message's id"
            )

    def _on_endpoint(self, method: Callable[..., Any]) -> CommandParser:
        parser = self.verb(method, method.__name__.replace("_", "-"))
        parser.add_argument("id", type=typed(_id), metavar="ENDPOINT", help="the endpoint's id")
        return parser

    @property
    def publisher(self) -> actions.Publisher:
        return actions.Publisher(self.actor)

    def newest(self, json: bool, **options: Any) -> Any:
        """List received webhooks, newest first."""
        rows = shapes.ReceivedWebhookSerializer(self.listed(**options), many=True).data
        return rows if json else _columns(rows, "id", "source", "type", "provider_id", "state", "received_at")

    def show(self, id: UUID, **_: Any) -> Any:
        """Show a received webhook with its body."""
        return shapes.ReceivedWebhookDetailSerializer(actions.received(id)).data

    def replay(self, id: UUID, **_: Any) -> Any:
        """Handle a received webhook again, as its source is configured now."""
        return shapes.ReceivedWebhookSerializer(actions.replay(id, self.actor)).data

    def endpoints(self, owner: str | None, limit: int, before: UUID | None, json: bool, **_: Any) -> Any:
        """List endpoints, newest first."""
        found = actions.Publisher(self.actor, owner and endpoints.text("owner", owner)).endpoints()
        older = found.filter(id__lt=before) if before else found
        rows = shapes.EndpointSerializer(self.page(list(older[: limit + 1]), limit), many=True).data
        return rows if json else _columns(rows, "id", "owner", "host", "types", "enabled", "failing_since")

    def endpoint(self, id: UUID, **_: Any) -> Any:
        """Show an endpoint with its URL."""
        return _shown(self.publisher.endpoint(id))

    def subscribe(self, owner: str, **options: Any) -> Any:
        """Store an endpoint, and print its secret this once."""
        endpoint = self.publisher.subscribe(owner=owner, **_settings(options))
        return shapes.EndpointWithSecretSerializer(endpoint).data

    def change(self, id: UUID, **options: Any) -> Any:
        """Change an endpoint's URL, types or description."""
        return _shown(self.publisher.change(id, **_settings(options)))

    def unsubscribe(self, id: UUID, json: bool, **_: Any) -> Any:
        """Delete an endpoint, and cancel what has not been sent to it."""
        self.publisher.unsubscribe(id)
        return {"deleted": id} if json else f"The endpoint {id} is deleted."

    def rotate_secret(self, id: UUID, overlap: str, **_: Any) -> Any:
        """Give an endpoint a new secret, and print it this once."""
        return shapes.EndpointWithSecretSerializer(self.publisher.rotate_secret(id, overlap)).data

    def disable(self, id: UUID, **_: Any) -> Any:
        """Send an endpoint nothing more. Its messages are kept as failed."""
        return _shown(self.publisher.disable(id))

    def enable(self, id: UUID, send_missed: bool, **_: Any) -> Any:
        """Send to an endpoint again."""
        return _shown(self.publisher.enable(id, send_missed))

    def test(self, id: UUID, json: bool, **_: Any) -> Any:
        """Queue a test message for an endpoint."""
        return _queued(self.publisher.send_test(id), json)

    def publish(self, owner: str, type: str, data: Any, key: str | None, **_: Any) -> Any:
        """Publish a message to the owner's endpoints that want its type."""
        return shapes.PublishedSerializer(self.publisher.publish(type, data, owner, key)).data

    def messages(
        self, id: UUID, state: str | None, limit: int, before: UUID | None, json: bool, **_: Any
    ) -> Any:
        """List an endpoint's messages, newest first."""
        states = [state] if state else State.values
        found = listing.messages_near(self.publisher.endpoint(id).id, states, limit + 1, before)
        rows = shapes.MessageSerializer(self.page(list(found), limit), many=True).data
        return rows if json else _columns(rows, "id", "type", "state", "created_at", "detail")

    def message(self, id: UUID, message_id: UUID, json: bool, **_: Any) -> Any:
        """List the attempts to send a message to an endpoint. With --json it has the message too."""
        shown = shapes.MessageDetailSerializer(self.publisher.message(id, message_id)).data
        return shown if json else shown["attempts"]

    def resend(self, id: UUID, message_id: UUID, json: bool, **_: Any) -> Any:
        """Send a message to an endpoint again, under the same id."""
        return _queued(self.publisher.resend(id, message_id), json)


def _id(text: str) -> UUID:
    try:
        return UUID(text.strip())
    except ValueError:
        advice = "`seawall webhooks endpoints` and `messages` show them"
        raise ValueError(f"{text!r:.60} is not an id; {advice}") from None


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("url", "types", "description") if options[name] is not None}


def _shown(endpoint: Endpoint) -> Any:
    return shapes.EndpointDetailSerializer(endpoint).data


def _queued(delivery: Delivery, json: bool) -> Any:
    said = f"The message {delivery.message_id} is queued."
    return shapes.MessageDetailSerializer(delivery).data if json else said


def _columns(rows: Any, *names: str) -> list[dict[str, Any]]:
    return [{name: None if row[name] == "" else row[name] for name in names} for row in rows]
