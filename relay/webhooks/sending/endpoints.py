"""Makes and changes endpoints. Bad input raises `Refusal`, and an unknown id `Endpoint.DoesNotExist`."""

import base64
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from itertools import islice
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone
from requests import PreparedRequest, RequestException

from jobs import JobError, control
from outbound.forwarding import is_public
from relay import events
from relay.config import config
from relay.config.webhooks import MAX_TYPES, type_pattern
from relay.deliveries import notifications, wakeups
from relay.deliveries.states import State
from relay.errors import Refusal
from relay.models import Delivery, Endpoint
from relay.webhooks import sealing
from relay.webhooks.sending import circuit
from seawall.config.values import DurationLike, seconds
from seawall.formatting import one_line, shorten

MAX_URL_LENGTH = 2000
MAX_FORMER_SECRETS = 4
DISABLED = "The endpoint is disabled"


def create(owner: str, url: str, types: Iterable[str], description: str = "") -> Endpoint:
    endpoint = Endpoint(owner=text("owner", owner), stored_types=_types(types))
    endpoint.description = text("description", description) if description else ""
    _set_url(endpoint, sealing.Contents(url, _new_secret()))
    most = config().webhooks.endpoints.max_per_owner
    if Endpoint.objects.filter(owner=endpoint.owner).order_by("id")[most - 1 : most].exists():
        raise Refusal(f"This owner has {most:,} endpoints, which is webhooks.endpoints.max_per_owner.")
    endpoint.save(force_insert=True)
    return endpoint


@transaction.atomic
def change(
    id: UUID | str,
    *,
    url: str | None = None,
    types: Iterable[str] | None = None,
    description: str | None = None,
) -> Endpoint:
    """A new URL also gets the messages that have not been sent yet."""
    endpoint = _locked(id)
    if url is not None:
        _set_url(endpoint, sealing.unseal(endpoint.sealed)._replace(url=url))
        _try_again(endpoint)
    if types is not None:
        endpoint.stored_types = _types(types)
    if description is not None:
        endpoint.description = text("description", description) if description else ""
    endpoint.save()
    return endpoint


@transaction.atomic
def rotate_secret(id: UUID | str, overlap: DurationLike) -> Endpoint:
    try:
        until = time.time() + seconds(overlap)
    except ValueError as error:
        raise Refusal(f"`overlap`: {error}.") from None
    old = sealing.unseal((endpoint := _locked(id)).sealed)
    # No secret outlasts the newest overlap, so a rotation with none revokes them all.
    former = [(secret, min(end, until)) for secret, end in ((old.secret, until), *old.former)]
    kept = tuple(each for each in former if each[1] > time.time())[:MAX_FORMER_SECRETS]
    endpoint.seal(sealing.Contents(old.url, _new_secret(), kept))
    endpoint.save(update_fields=["sealed", "sealed_by"])
    return endpoint


@transaction.atomic
def disable(id: UUID | str, why: str) -> Endpoint:
    if (endpoint := _locked(id)).is_enabled:
        stop(endpoint, why)
    return endpoint


def stop(endpoint: Endpoint, why: str) -> None:
    """Disable an endpoint that this transaction has locked."""
    endpoint.disabled_at, endpoint.disabled_because = timezone.now(), shorten(one_line(why), 300)
    endpoint.look_at = None
    endpoint.save(update_fields=["disabled_at", "disabled_because", "look_at"])
    end(messages_of(endpoint.id, State.PENDING), State.FAILED, DISABLED)


def tell_the_site(endpoint: Endpoint) -> None:
    """In the transaction in which a sender has disabled it."""
    settings, id = config().webhooks.endpoints, str(endpoint.id)
    transaction.on_commit(lambda: events.endpoint_disabled(id=id, why=endpoint.disabled_because))
    if settings.job:
        try:
            with transaction.atomic():
                control.enqueue_each(settings.job, [(id, None)])
        except JobError as error:  # It must not keep the sender from recording its results.
            events.sender_failed(error, error=type(error).__name__)
    if settings.notify:
        facts = {"id": id, "owner": endpoint.owner, "host": endpoint.host, "why": endpoint.disabled_because}
        notifications.send(
            settings.notify.upstream, settings.notify.path, "endpoint.disabled", timezone.now(), facts
        )


@transaction.atomic
def enable(id: UUID | str, *, send_missed: bool = False) -> Endpoint:
    endpoint = _locked(id)
    endpoint.disabled_at, endpoint.disabled_because = None, ""
    _try_again(endpoint)
    endpoint.save()
    if send_missed:
        send_again(messages_of(endpoint.id, State.FAILED))
    return endpoint


def send_again(deliveries: QuerySet[Delivery]) -> int:
    """Give these messages their whole time again, under the same ids. Those in flight are left alone."""
    transaction.on_commit(wakeups.send)
    return deliveries.exclude(state=State.RUNNING).update(
        state=State.PENDING,
        queue=config().webhooks.endpoints.queue,
        run_at=Now(),
        due_at=Now(),
        finished_at=None,
        failures=0,
        awaits_recovery=False,
        detail="",
    )


@transaction.atomic
def delete(id: UUID | str) -> bool:
    deleted, _ = Endpoint.objects.filter(id=id).delete()
    for state in (State.PENDING, State.FAILED):
        end(messages_of(id, state), State.CANCELLED, "The endpoint was deleted")
    return bool(deleted)


def messages_of(endpoint_id: UUID | str, state: State) -> QuerySet[Delivery]:
    return Delivery.objects.filter(endpoint_id=endpoint_id, state=state).order_by()


def end(deliveries: QuerySet[Delivery], state: State, detail: str) -> None:
    deliveries.update(state=state, detail=detail, run_at=None, finished_at=Now(), awaits_recovery=False)


def seal_again() -> int:
    """Encrypt with the current `SECRET_KEY` what a former one has, so that the former can be retired."""
    count = 0
    for id in list(sealed_by_former_keys().values_list("id", flat=True)):
        with suppress(sealing.Unreadable, Endpoint.DoesNotExist), transaction.atomic():
            endpoint = _locked(id)
            endpoint.seal(sealing.unseal(endpoint.sealed))
            endpoint.save(update_fields=["sealed", "sealed_by"])
            count += 1
    return count


def sealed_by_former_keys() -> QuerySet[Endpoint]:
    key = sealing.current_key()
    return Endpoint.objects.filter(Q(sealed_by__lt=key) | Q(sealed_by__gt=key)).order_by()


def text(what: str, value: Any) -> str:
    if not (isinstance(value, str) and 0 < len(value.strip()) <= 255 and value.strip().isprintable()):
        raise Refusal(f"`{what}` must be text of 1 to 255 printable characters.")
    return value.strip()


def _locked(id: UUID | str) -> Endpoint:
    return Endpoint.objects.select_for_update(no_key=True).get(id=id)


def _try_again(endpoint: Endpoint) -> None:
    circuit.close(endpoint)
    endpoint.look_at = endpoint.look_at and timezone.now()


def _new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def _types(types: Iterable[str]) -> str:
    try:
        patterns = [
            type_pattern(it) for it in islice([types] if isinstance(types, str) else types, MAX_TYPES + 1)
        ]
    except (TypeError, ValueError) as error:
        raise Refusal(f"`types`: {error}.") from None
    if not 0 < len(patterns) <= MAX_TYPES:
        raise Refusal(f'`types` takes 1 to {MAX_TYPES} patterns. For every type, write ["*"].')
    return " ".join(dict.fromkeys(patterns))


def _set_url(endpoint: Endpoint, contents: sealing.Contents) -> None:
    """No message quotes the URL, which may be a secret. A name's addresses are judged at each attempt."""
    request, given = PreparedRequest(), contents.url.strip() if isinstance(contents.url, str) else ""
    try:
        if (
            len(given) > MAX_URL_LENGTH
            or not given.isprintable()
            or urlsplit(given).scheme not in ("http", "https")
        ):
            raise ValueError
        request.prepare_url(given, None)
        parts = urlsplit(str(request.url))._replace(fragment="")
        if not parts.hostname or len(parts.netloc) > 255 or parts.port == 0:
            raise ValueError
    except (ValueError, RequestException):
        raise Refusal(
            f'`url` must be a whole URL of up to {MAX_URL_LENGTH} characters, such as "https://example.com/hooks".'
        ) from None
    if parts.username is not None:
        raise Refusal("`url` cannot have a user name or a password. Verify the signature instead.")
    if _is_address(parts.hostname) and not is_public(
        parts.hostname, config().webhooks.endpoints.allow_networks
    ):
        raise Refusal("`url` must have a public address, or one in webhooks.endpoints.allow_networks.")
    endpoint.host = parts.netloc
    endpoint.seal(contents._replace(url=parts.geturl()))


def _is_address(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host) is not None
    return False
