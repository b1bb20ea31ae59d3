from typing import Any
from uuid import UUID

from django.template.defaultfilters import truncatechars

from relay.api.serializers import BacklogSerializer, DeliveryDetailSerializer, DeliverySerializer
from relay.deliveries import operations, overview, timeline
from relay.deliveries.selection import DeliverySelection
from relay.models import Delivery
from seawall.interfaces.commands import typed
from seawall.interfaces.commands.history import HistoryCommand
from seawall.interfaces.history.timeline import as_text


class Command(HistoryCommand[Delivery]):
    help = "Look at the relay's deliveries, and act on them. Exits with 1 if something could not be done."
    select, noun = DeliverySelection, "delivery"

    def add_verbs(self) -> None:
        self.add_list(self.newest)
        self.add_show(self.show)
        self.add_action(self.replay).add_argument(
            "--out-of-order",
            action="store_true",
            help="also those that a later write with the same order key has overtaken",
        )
        self.add_action(self.resend)
        self.add_action(self.send_now)
        self.add_action(self.cancel)
        settle = self.verb(self.settle)
        settle.add_argument(
            "ids", nargs="+", type=typed(self.read_id), metavar="ID", help="the deliveries to settle"
        )
        settle.add_argument(
            "--as",
            dest="verdict",
            required=True,
            type=lambda word: word.strip().lower(),
            choices=operations.SETTLE,
            help="delivered if the upstream processed it, and failed if not",
        )

        self.verb(self.backlogs)
        for switch in (self.pause, self.resume):
            self.verb(switch).add_argument("upstream", help="its name in seawall.toml")

    def newest(self, json: bool, **options: Any) -> Any:
        """List deliveries, newest first."""
        deliveries = self.listed(**options)
        return DeliverySerializer(deliveries, many=True).data if json else list(map(_row, deliveries))

    def show(self, id: UUID, json: bool, **_: Any) -> Any:
        """Show a delivery with its request, its attempts and the latest response."""
        delivery = self.one(id)
        if json:
            return DeliveryDetailSerializer(delivery).data
        return as_text(f"{delivery}: {delivery.state}", timeline.of(delivery))

    def replay(self, out_of_order: bool, **options: Any) -> Any:
        """Send failed or cancelled deliveries again. Filters without --state take the failed ones."""
        return self.apply(operations.REPLAY_OUT_OF_ORDER if out_of_order else operations.REPLAY, **options)

    def resend(self, **options: Any) -> Any:
        """Send unknown deliveries again, although the upstream may have processed them."""
        return self.apply(operations.RESEND, **options)

    def send_now(self, **options: Any) -> Any:
        """End the pause before pending deliveries' next attempts, and their upstream's wait in an outage."""
        return self.apply(operations.SEND_NOW, **options)

    def cancel(self, **options: Any) -> Any:
        """Cancel pending deliveries, or give up on failed ones. Filters without --state take the pending."""
        return self.apply(operations.CANCEL, **options)

    def settle(self, verdict: str, **options: Any) -> Any:
        """Record whether the upstream processed unknown deliveries. Nothing is sent."""
        return self.apply(operations.SETTLE[verdict], **options)

    def backlogs(self, json: bool, **_: Any) -> Any:
        """List the upstreams, with how many of their deliveries wait and for how long."""
        backlogs = overview.backlogs()
        return BacklogSerializer(backlogs, many=True).data if json else list(map(_backlog_row, backlogs))

    def pause(self, upstream: str, json: bool, **_: Any) -> Any:
        """Send no more deliveries to an upstream. Writes are still stored, and reads go on."""
        backlog, changed = operations.set_paused(upstream, True, self.actor)
        said = "are paused" if changed else "were paused already"
        return BacklogSerializer(backlog).data if json else f"Deliveries to {backlog.upstream} {said}."

    def resume(self, upstream: str, json: bool, **_: Any) -> Any:
        """Send an upstream's deliveries again."""
        backlog, changed = operations.set_paused(upstream, False, self.actor)
        said = "are resumed" if changed else "were not paused"
        return BacklogSerializer(backlog).data if json else f"Deliveries to {backlog.upstream} {said}."


def _row(delivery: Delivery) -> dict[str, Any]:
    return {
        "id": delivery.id,
        "upstream": delivery.upstream,
        "request": truncatechars(delivery.request_line, 40),
        "state": delivery.state,
        "attempts": delivery.attempt_count,
        "stored": delivery.created_at,
        "detail": truncatechars(delivery.detail, 60) or None,
    }


def _backlog_row(backlog: overview.Backlog) -> dict[str, Any]:
    status = "paused" if backlog.paused else "open"
    return {"upstream": backlog.upstream, "status": status, **backlog.depths, "oldest": backlog.oldest}
