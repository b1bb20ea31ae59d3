"""What makes two requests the same one. These digests are stored, so changing them needs a new version."""

import hashlib
import json
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import RawPostDataException

from inbound.callers import caller_of
from seawall.http.layers import ViewCall


def usual_caller(call: ViewCall) -> Any:
    """The user, or else whatever credentials the request has. Not its address, which a retry may change."""
    request = call.http_request
    if (auth := call.ninja_caller) is not None:
        if not (isinstance(auth, str) or hasattr(auth, "pk")):
            raise ImproperlyConfigured(f"Give @idempotent on {call.name} a `caller` that names request.auth.")
        return ["ninja", type(auth).__name__, getattr(auth, "pk", auth)]
    return caller_of(call) or [
        request.headers.get("Authorization"),
        request.headers.get("X-Api-Key"),
        request.COOKIES.get(settings.SESSION_COOKIE_NAME),
    ]


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def fingerprint(call: ViewCall, key: str) -> str:
    """The key is never stored, so it acts as a salt that protects any secret in the body."""
    request = call.http_request
    return digest(key, request.method, request.get_full_path(), _body(call))


def _body(call: ViewCall) -> Any:
    # A client picks a new boundary each time that it sends a form, so a form is known by its parts.
    is_form = call.http_request.content_type == "multipart/form-data"
    if is_form and (call.is_drf or call.request.method == "POST"):
        files = {name: [_file(file) for file in files] for name, files in call.request.FILES.lists()}
        return [dict(call.request.POST.lists()), files]
    try:
        return hashlib.sha256(call.http_request.body).hexdigest()
    except RawPostDataException:
        if not call.is_drf:
            raise
        data = call.request.data  # An authenticator or a permission has parsed it already.
        return dict(data.lists()) if hasattr(data, "lists") else data


def _file(upload: Any) -> list[str]:
    content = hashlib.sha256()
    for chunk in upload.chunks():
        content.update(chunk)
    upload.seek(0)
    return [upload.name, content.hexdigest()]
