"""Who may share a page with the caller of a request."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from django.conf import settings

from seawall.http.callers import Context, context_of, credentials_of, is_credential
from seawall.http.layers import ViewCall
from seawall.http.watcher import COOKIE, OPAQUE, SESSION_KEY, Watcher, plain

Scope = Callable[[Any], object]

_NAMES_A_USER = re.compile(r"([-_:]|^)(user|uid)([-_]?(id|name|email))?$", re.I)


class Audience(NamedTuple):
    key: list[Any]  # Empty for everybody who has no credentials.
    context: Context
    is_one_caller: bool = False


def audience_of(call: ViewCall, watcher: Watcher, per_user: bool, scope: Scope | None) -> Audience | None:
    """None if the caller may not use the cache."""
    user: Any = getattr(call.request, "user", None)
    user = user if getattr(user, "is_authenticated", False) else None  # A lazy user reads what it needs now.
    auth = call.request.auth if call.is_drf else call.ninja_caller
    context = context_of(watcher)
    caller = _caller(call, user, auth, context, per_user)
    shared_by = None if scope is None else _scope_of(call, watcher, scope, caller != [])
    if shared_by is not None and not per_user:
        inputs = {name: value for name, value in context.inputs.items() if not _names_the_caller(name)}
        # A visitor never gets the page of a signed-in user, since a hit skips the view's own login check.
        is_signed_in = user is not None or auth is not None
        return Audience(["scope", shared_by, is_signed_in], context._replace(inputs=inputs))
    if caller is None or (caller and not per_user):
        return None
    return Audience(caller if shared_by is None else [caller, shared_by], context, bool(caller))


def _caller(call: ViewCall, user: Any, auth: Any, context: Context, per_user: bool) -> list[Any] | None:
    """The values that identify the caller: empty if it is anonymous, None if nothing is reliable."""
    if auth is not None and not call.is_drf:  # It is whatever ninja's authentication returned.
        return None
    request = call.http_request
    sent = credentials_of(request)
    session = sent.pop(COOKIE + settings.SESSION_COOKIE_NAME, None)
    # A cookie that nobody has read cannot have changed the page.
    used = sorted(
        item for item in sent.items() if not item[0].startswith(COOKIE) or item[0] in context.inputs
    )
    # Two tokens of one user may allow different things.
    token = None if auth is None else str(getattr(auth, "pk", None) or auth)
    if user is not None:
        # Without a user id the headers are not enough: they may hold a key that many users share.
        pk = getattr(user, "pk", None)
        return None if pk is None else [user.__class__.__name__, str(pk), token, used]
    if auth is not None:
        return [token, used, None] if used else None
    if session is not None and not per_user and hasattr(getattr(request, "session", None), "key_salt"):
        session = None  # Django's sessions are watched, so only what is read from one sets a visitor apart.
    return [used, session] if used or session is not None else []


def _scope_of(call: ViewCall, watcher: Watcher, scope: Scope, has_credentials: bool) -> object:
    try:
        found = watcher.aside(scope, call.request)
        watcher.aside(bool, found)  # A lazy object has no id until it is used.
    except AttributeError:
        if has_credentials:
            raise
        return None  # An anonymous user has none of a real user's fields.
    if (value := plain(found)) == OPAQUE:
        raise TypeError(
            f"The `scope` of {call.name} returned a {found.__class__.__name__}, which cannot be compared "
            "between requests. Return an id, a row or a tuple of them."
        )
    return value


def _names_the_caller(name: str) -> bool:
    return name == SESSION_KEY or is_credential(name) or bool(_NAMES_A_USER.search(name))
