"""`@idempotent`."""

import json
from collections.abc import Callable
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.http import HttpResponse, HttpResponseBase
from django.http.request import HttpHeaders
from django.utils import timezone

from inbound import events
from inbound.control import SAFE_METHODS
from inbound.idempotency import fingerprints
from seawall import encryption
from seawall.config import config
from seawall.config.values import DurationLike, seconds
from seawall.http import idempotency_keys
from seawall.http.callers import identity
from seawall.http.layers import Depth, Layer, Proceed, ViewCall, ViewT
from seawall.http.watcher import COOKIE, Watcher
from seawall.problems import problem

if TYPE_CHECKING:
    from inbound.idempotency.keys import Keys
    from inbound.models import IdempotencyKey

# These say "try again", so the key stays free for that.
_NOT_FINAL = frozenset({408, 425, 429})


class Idempotent(Layer):
    depth = Depth.IDEMPOTENCY
    decorator = "idempotent"

    def __init__(
        self, required: bool, keep: float | None, caller: Callable[[Any], Any] | None, using: str
    ) -> None:
        self.required = required
        self.keep = keep
        self.caller = caller
        self.using = using

    @cached_property
    def _keys(self) -> "Keys":
        from inbound.idempotency.keys import Keys  # `inbound` is imported before the models can be.

        return Keys(self.using)

    def run(self, call: ViewCall, proceed: Proceed) -> HttpResponseBase:
        if Idempotent in call.inside:  # An outer view holds the key, so this one would report a conflict.
            return proceed()
        call.inside.add(Idempotent)
        try:
            return self._once(call, proceed)
        finally:
            call.inside.remove(Idempotent)

    def _once(self, call: ViewCall, proceed: Proceed) -> HttpResponseBase:
        from inbound.idempotency.keys import InProgress

        header = call.request.headers.get("Idempotency-Key")
        if call.request.method in SAFE_METHODS or (header is None and not self.required):
            return proceed()
        if header is None:
            return problem(400, "idempotency_key_missing", "Send an Idempotency-Key header, such as a UUID.")
        if (key := idempotency_keys.parse(header)) is None:
            return problem(400, idempotency_keys.INVALID, idempotency_keys.RULE)
        watcher = Watcher.of(call.http_request)
        caller = self.caller(call.request) if self.caller else fingerprints.usual_caller(call)
        digest, fingerprint = fingerprints.digest(identity(caller), key), fingerprints.fingerprint(call, key)
        try:
            if (earlier := self._keys.find(digest) or self._of_version_1(call, key, caller)) is None:
                with self._keys.exclusively(digest, fingerprint) as earlier:
                    if earlier is None:
                        response = self._execute(call, proceed, key, digest, fingerprint)
        except InProgress:
            return _in_progress()
        if earlier is not None:
            if earlier.version != fingerprints.VERSION:
                fingerprint = fingerprints.fingerprint(call, key, earlier.version)
            return _repeat(call, earlier, fingerprint, fingerprints.other_input(watcher, key, earlier))
        transaction.on_commit(self._keys.prune, self.using)  # Its failure must not undo ATOMIC_REQUESTS.
        return response

    def _of_version_1(self, call: ViewCall, key: str, caller: Any) -> "IdempotencyKey | None":
        """Version 1 knew a caller by fewer credentials."""
        if self.caller or (then := fingerprints.usual_caller(call, version=1)) == caller:
            return None
        earlier = self._keys.find(fingerprints.digest(then, key))
        return earlier if earlier is not None and earlier.version == 1 else None

    def _execute(
        self, call: ViewCall, proceed: Proceed, key: str, digest: str, fingerprint: str
    ) -> HttpResponseBase:
        response = call.render(proceed())
        if response.status_code >= 500 or response.status_code in _NOT_FINAL:
            transaction.set_rollback(True, self.using)  # The client will retry, so undo the writes.
        if transaction.get_rollback(self.using):
            # In a transaction of the user's own, the writes would be undone without a key too.
            if response.status_code < 400 and not connections[self.using].savepoint_ids:
                raise transaction.TransactionManagementError(
                    f"{call.name} reported a success, but its writes were rolled back. @idempotent runs it "
                    "in a transaction: put transaction.atomic() around a query whose error it catches."
                )
            return response
        settings = config().server.idempotency
        body = response.content if isinstance(response, HttpResponse) else None
        headers = [[name, value] for name, value in response.items() if name.lower() != "set-cookie"]
        fits = body is not None and len(body) <= settings.max_response_size
        self._keys.store(
            digest=digest,
            fingerprint=fingerprint,
            inputs=None if self.caller else fingerprints.inputs_of(Watcher.of(call.http_request), key),
            expires_at=timezone.now() + timedelta(seconds=self.keep or settings.keep),
            status=response.status_code,
            body=_sealed(digest, headers, body or b"") if fits else None,
        )
        return response


def _repeat(call: ViewCall, earlier: "IdempotencyKey", fingerprint: str, other: str | None) -> HttpResponse:
    if earlier.fingerprint != fingerprint or other:
        what = f"a request with another {_described(other)}" if other else "a different request"
        detail = f"This Idempotency-Key was used for {what}. Use a new key for each request."
        return problem(422, idempotency_keys.REUSED, detail)
    if earlier.status is None:
        return _in_progress()
    if (kept := _opened(earlier)) is None:
        detail = f"This request was carried out, with status {earlier.status}, but its response was not kept."
        return problem(410, "idempotent_response_gone", detail, original_status=earlier.status)
    events.replayed(method=call.request.method, path=call.request.path)
    headers, body = kept
    response = HttpResponse(body, status=earlier.status, headers=dict(headers))
    if not any(name.lower() == "content-type" for name, _ in headers):
        del response["Content-Type"]
    response["Idempotent-Replayed"] = "true"
    return response


def _sealed(digest: str, headers: list[list[str]], body: bytes) -> bytes:
    """A response may hold a secret, such as a new API key, so its row has it encrypted."""
    return encryption.encrypt(json.dumps(headers).encode() + b"\n" + body, f"response {digest}").encode()


def _opened(row: "IdempotencyKey") -> tuple[Any, bytes] | None:
    """The headers and the body. None if they were not kept, or `SECRET_KEY` has been replaced since."""
    if row.body is None:
        return None
    if row.version == 1:
        return row.headers, bytes(row.body)
    if (plain := encryption.decrypt(bytes(row.body).decode(), f"response {row.digest}")) is None:
        return None
    headers, _, body = plain.partition(b"\n")
    return json.loads(headers), body


def _described(name: str) -> str:
    header = HttpHeaders.parse_header_name(name)
    return f"{header} header" if header else f"{name.removeprefix(COOKIE)} cookie"


def _in_progress() -> HttpResponse:
    detail = "A request with this Idempotency-Key is still in progress. Send it again shortly."
    return problem(409, "idempotency_key_in_use", detail, retry_after=1)


@overload
def idempotent(view: ViewT, /) -> ViewT: ...
@overload
def idempotent(
    *,
    required: bool = False,
    keep: DurationLike | None = None,
    caller: Callable[[Any], Any] | None = None,
    using: str = DEFAULT_DB_ALIAS,
) -> Callable[[ViewT], ViewT]: ...
def idempotent(
    view: Any = None,
    /,
    *,
    required: bool = False,
    keep: DurationLike | None = None,
    caller: Callable[[Any], Any] | None = None,
    using: str = DEFAULT_DB_ALIAS,
) -> Any:
    """Carry a write out once for each caller's `Idempotency-Key`, and give repeats the same response."""
    if keep is not None and not seconds(keep):
        raise ValueError("With a keep of zero, @idempotent would forget each key at once.")
    layer = Idempotent(required, None if keep is None else seconds(keep), caller, using)
    return layer if view is None else layer(view)
