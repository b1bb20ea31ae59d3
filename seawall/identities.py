"""Who a caller is, for apps that decide on access without knowing how tokens are checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from seawall.operators import is_operator


@dataclass(frozen=True, slots=True)
class Identity:
    user_id: Any
    name: str
    groups: frozenset[str]
    operator: bool


Recogniser = Callable[[str], Identity | None]

BAD_TOKEN = "The token is unknown, revoked or expired, or its user is inactive."

token_class: type[Any] | None = None  # The DRF authentication class for tokens, if an app provides them.
_recogniser: Recogniser | None = None


def identity_of(user: Any) -> Identity:
    """Return the user's identity, which is cached on the user. One who came with a token has it already."""
    identity: Identity | None = getattr(user, "_seawall_identity", None)
    if identity is None:
        groups = user.groups.values_list("name", flat=True) if hasattr(user, "groups") else ()
        identity = Identity(user.pk, user.get_username(), frozenset(groups), is_operator(user))
        user._seawall_identity = identity
    return identity


def recognise(authorization: str) -> Identity | None:
    """The caller behind an `Authorization` header, if this process can tell without blocking.

    It is safe on the event loop. None means unknown: authenticate the request in the usual way.
    """
    return _recogniser(authorization) if _recogniser else None


def check_tokens_with(authentication: type[Any], recogniser: Recogniser) -> None:
    global token_class, _recogniser
    token_class, _recogniser = authentication, recogniser
