"""A delivery's timeline: what has happened to it, and what it waits for now."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from django.template.defaultfilters import truncatechars
from django.utils import timezone

from relay.deliveries import lines, obstacles, ordering, stalls
from relay.deliveries.states import REPLAYABLE, Outcome, State
from relay.messages.headers import STANDARD
from relay.models import Attempt, Delivery, Limiter, Pause, Turn
from relay.routes import find_route
from seawall.formatting import excerpt, span
from seawall.interfaces.history.timeline import Link, TimelineEntry

SHOWN_BYTES = 4096
SHOWN_ATTEMPTS = 100

_OUTCOMES = {  # The wording for each outcome, and the state whose colour it is shown in.
    Outcome.SENDING.value: ("is being sent", "running"),
    Outcome.ACCEPTED.value: ("was accepted", "delivered"),
    Outcome.REJECTED.value: ("was rejected", "failed"),
    Outcome.NOT_PROCESSED.value: ("was not processed", "pending"),
    Outcome.UNCERTAIN.value: ("may have been processed", "unknown"),
}


def link(delivery: Delivery) -> Link:
    text = f"{truncatechars(delivery.request_line, 80)} to {delivery.upstream}"
    return Link(delivery.id, text, delivery.state)


def of(delivery: Delivery) -> list[TimelineEntry]:
    attempts = list(delivery.attempts.order_by("-number")[:SHOWN_ATTEMPTS])
    answered = next((each for each in attempts if each.status == delivery.response_status), None)
    past = [
        _attempt(each, _response(delivery) if each is answered else each.answer)
        for each in reversed(attempts)
    ]
    past += [
        TimelineEntry(f"{what} by {who}", "act", datetime.fromisoformat(at))
        for at, what, who in delivery.acts
    ]
    past.sort(key=lambda entry: entry.at or delivery.created_at)
    is_cut = delivery.attempt_count > SHOWN_ATTEMPTS
    notes = [f"Its latest {SHOWN_ATTEMPTS} attempts follow."] if is_cut else []
    if len(delivery.acts) >= Delivery.ACTS_KEPT:
        notes.append(f"Only the latest {Delivery.ACTS_KEPT} things that people did to it are kept.")
    # Hide the values of other headers, since one may hold the caller's upstream credentials.
    shown = {name: value if name in STANDARD else "(hidden)" for name, value in delivery.headers.items()}
    request = _message(delivery, delivery.request_line, shown, delivery.body)
    stored = TimelineEntry(
        f"Stored for {delivery.caller_name}", "act", delivery.created_at, notes, text=request
    )
    return [stored, *past, *_present(delivery)]


def _attempt(attempt: Attempt, response: str) -> TimelineEntry:
    words, kind = _OUTCOMES[attempt.outcome]
    facts = [f"The upstream answered {attempt.status}" if attempt.status else "", attempt.error]
    facts.append("" if attempt.duration is None else f"after {span(attempt.duration)}")
    notes = [f"{said}."] if (said := ", ".join(filter(None, facts))) else []
    return TimelineEntry(f"Attempt {attempt.number} {words}", kind, attempt.started_at, notes, text=response)


def _present(delivery: Delivery) -> Iterator[TimelineEntry]:
    state = delivery.state
    if state == State.PENDING:
        yield _waiting(delivery)
        yield from _outage(delivery)
    elif state != State.RUNNING:
        yield TimelineEntry(state.capitalize(), state, delivery.finished_at, list(_advice(delivery)))
    if followers := ordering.successors(delivery):
        for turn in followers:
            if (hold := lines.hold_by(delivery, turn.digest, turn.key)).held:
                yield _order_key_entry(f"Holds back {hold.how_many} with", [turn], "The next in line is:")


def _order_key_entry(title: str, turns: list[Turn], note: str) -> TimelineEntry:
    keys = " and ".join(turn.key for turn in turns)
    links = list(dict.fromkeys(link(turn.delivery) for turn in turns))
    return TimelineEntry(f"{title} the order key {keys}", "pending", notes=[note], links=links)


def _advice(delivery: Delivery) -> Iterator[str]:
    if delivery.state == State.FAILED and delivery.detail.startswith("Given up"):  # No attempt shows this.
        yield delivery.detail
    if delivery.state == State.UNKNOWN:
        yield (
            "Sending it again could do the work twice. Look for it in the upstream's own records, where its "
            "Idempotency-Key is its id, and then settle it or resend it."
        )
    elif delivery.in_doubt:
        yield "An attempt may have been processed, so do not assume that nothing happened."
    if delivery.state in REPLAYABLE and ordering.overtaken([delivery.id]):
        yield "A later write with its order key has overtaken it, and a replay could undo that write."
    elif delivery.state == State.FAILED:
        yield "It is kept until somebody replays or cancels it."


def _waiting(delivery: Delivery) -> TimelineEntry:
    now, name = timezone.now(), delivery.upstream
    if holders := ordering.holders(delivery):
        return _order_key_entry("Waits for another delivery with", holders, "That key is held by:")
    if Pause.objects.filter(upstream=name).exists() and delivery.due_at <= now:
        return TimelineEntry(f"Waits for deliveries to {name} to be resumed", "paused")
    if (run_at := delivery.run_at or delivery.due_at) > now:
        return TimelineEntry(f"Next attempt in {span((run_at - now).total_seconds())}", "pending", run_at)
    if (route := find_route(name)) is None:
        notes = [f"The configuration no longer has [upstreams.{name}.relay]. Restore that, or cancel this."]
        return TimelineEntry("Waits for its upstream to be configured", "pending", notes=notes)
    obstacle = obstacles.of(route, delivery.queue, delivery)
    if obstacle is None and stalls.find(name):
        return TimelineEntry(f"Deliveries to {name} are not moving", "failed", notes=[stalls.ADVICE])
    obstacle = obstacle or obstacles.NEXT_POLL
    return TimelineEntry(f"Waits for {obstacle.what}", obstacle.kind, notes=[obstacle.advice])


def _outage(delivery: Delivery) -> Iterator[TimelineEntry]:
    """An outage concerns a pending delivery whatever else it waits for, since it may be given up."""
    route, limiter = find_route(delivery.upstream), Limiter.objects.filter(upstream=delivery.upstream).first()
    if route and limiter and limiter.failing_since and delivery.due_at <= timezone.now():
        title = f"Every attempt at {route.name} has failed since"
        notes = [obstacles.giving_up(route, limiter.failing_since, delivery.due_at, "This delivery")]
        yield TimelineEntry(title, "failed", limiter.failing_since, notes)


def _response(delivery: Delivery) -> str:
    if (status := delivery.response_status) is None:
        return ""
    return _message(delivery, str(status), delivery.response_headers, delivery.response_body)


def _message(
    delivery: Delivery, first: str, headers: Mapping[str, str], body: bytes | memoryview | None
) -> str:
    content = "(The headers and the body have expired.)" if delivery.bodies_expired else _preview(body)
    lines = [f"{name.title()}: {value}" for name, value in headers.items()]
    return "\n".join([first, *lines, "", content]).rstrip()


def _preview(body: bytes | memoryview | None) -> str:
    if body is None:
        return "(The body was too large or broke off, and was not kept.)"
    return excerpt(body, SHOWN_BYTES)
