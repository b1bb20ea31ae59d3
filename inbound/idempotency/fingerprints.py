"""What makes two requests the same one. These digests are stored, so changing them needs a new version."""

import hashlib
import json
import re
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import RawPostDataException

from seawall.http import idempotency_keys
from seawall.http.callers import caller_of, context_of, credentials_of, is_credential
from seawall.http.layers import ViewCall
from seawall.http.watcher import COOKIE, Inputs, Watcher

if TYPE_CHECKING:
    from inbound.models import IdempotencyKey

VERSION = 2

# A client may make these anew for each try.
_OF_ONE_TRY = re.compile(r"csrf|xsrf|captcha|idempoten|retry|attempt|nonce|signature|time|date$|digest", re.I)


def usual_caller(call: ViewCall, version: int = VERSION) -> Any:
    """The user, or else whatever credentials the request has. Not its address, which a retry may change."""
    if (auth := call.ninja_caller) is not None:
        if not (isinstance(auth, str) or hasattr(auth, "pk")):
            raise ImproperlyConfigured(f"Give @idempotent on {call.name} a `caller` that names request.auth.")
        return ["ninja", type(auth).__name__, getattr(auth, "pk", auth)]
    if user := caller_of(call):
        return user
    sent = credentials_of(call.http_request)
    names = "HTTP_AUTHORIZATION", "HTTP_X_API_KEY", COOKIE + settings.SESSION_COOKIE_NAME
    usual = [sent.pop(name, None) for name in names]
    return [*usual, sent] if sent and version > 1 else usual


def inputs_of(watcher: Watcher, key: str) -> dict[str, str]:
    """Digests of the other headers and cookies that have been read, such as one that names a tenant."""
    read: Inputs = context_of(watcher).inputs
    wanted = (name for name in read if name.startswith(("HTTP_", COOKIE)) and not is_credential(name))
    return {name: digest(key, read[name])[:16] for name in wanted if not _OF_ONE_TRY.search(name)}


def other_input(watcher: Watcher, key: str, earlier: "IdempotencyKey") -> str | None:
    """The name of a header or a cookie that sets this request apart from the earlier one."""
    if earlier.inputs is None:
        return None
    own = {name: digest(key, watcher.value_of(name))[:16] for name in earlier.inputs} | inputs_of(
        watcher, key
    )
    absent = digest(key, None)[:16]
    return next((name for name in sorted(own) if own[name] != earlier.inputs.get(name, absent)), None)


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def fingerprint(call: ViewCall, key: str, version: int = VERSION) -> str:
    """The key is never stored, so it acts as a salt that protects any secret in the body."""
    request = call.http_request
    return digest(key, request.method, request.get_full_path(), _body(call, version))


def _body(call: ViewCall, version: int) -> Any:
    # A client picks a new boundary each time that it sends a form, so a form is known by its parts.
    is_form = call.http_request.content_type == "multipart/form-data"
    if is_form and (call.is_drf or call.request.method == "POST"):
        files = {name: [_file(file) for file in files] for name, files in call.request.FILES.lists()}
        return [dict(call.request.POST.lists()), files]
    try:
        body = call.http_request.body
    except RawPostDataException:
        if not call.is_drf:
            raise
        data = call.request.data  # An authenticator or a permission has parsed it already.
        return dict(data.lists()) if hasattr(data, "lists") else data
    if version > 1:
        body = idempotency_keys.comparable(body, call.http_request.content_type or "")
    return hashlib.sha256(body).hexdigest()


def _file(upload: Any) -> list[str]:
    content = hashlib.sha256()
    for chunk in upload.chunks():
        content.update(chunk)
    upload.seek(0)
    return [upload.name, content.hexdigest()]
