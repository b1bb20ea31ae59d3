"""The tokens that this process has checked lately, so that a repeat costs no query."""

import math
import threading
import time
from dataclasses import dataclass
from typing import Any

from dashboard.models import Token
from seawall.config import config
from seawall.identities import Identity, identity_of
from seawall.processes.state import per_process
from seawall.redis import pubsub

TOPIC = "tokens"
EVERYONE = ""
# How far behind the database an answer may be. The rest of the promised second is for the news to leave.
MAX_LAG = 0.9
# For changes that make no news, such as those in raw SQL.
READ_AGAIN_AFTER = 30.0
MAX_TOKENS = 10_000


@dataclass(frozen=True, slots=True)
class Known:
    token: Token
    identity: Identity
    read_at: float
    expires: float  # Unix time.

    def credentials(self) -> tuple[Any, Token]:
        """The user and the token, as copies that one request may change."""
        user, token = _copy(self.token.user), _copy(self.token)
        token._state.fields_cache["user"] = user
        return user, token


class KnownTokens:
    def __init__(self) -> None:
        self._known: dict[str, Known] = {}
        self._changes = 0
        self._lock = threading.Lock()
        self._news = pubsub()
        self._news_within = config().redis.news_within
        self._news.subscribe(TOPIC, lambda user: self.forget(user.decode()), on_gap=self.forget)

    def recall(self, digest: str) -> Known | None:
        """Never blocks."""
        # Before the look-up: the news that this vouches for has by then removed what it had to.
        until = self._news.current_until
        known = self._known.get(digest)
        if known is None:
            return None
        heard_until = -math.inf if until == math.inf else until - self._news_within
        now = time.monotonic()
        current = now - max(known.read_at, heard_until) < MAX_LAG
        usable = current and now - known.read_at < READ_AGAIN_AFTER and time.time() < known.expires
        return known if usable else None

    def read(self, digest: str) -> Known | None:
        """From the database. None unless the token exists, has not expired and has an active user."""
        changes, read_at = self._changes, time.monotonic()
        known = _read(digest, read_at)
        with self._lock:
            self._known.pop(digest, None)
            if known and changes == self._changes:  # Else the rows may have been read before the change.
                self._known[digest] = known
                if len(self._known) > MAX_TOKENS:
                    del self._known[next(iter(self._known))]
        return known

    def forget(self, user: str = EVERYONE) -> None:
        """`user` is a primary key, as text."""
        with self._lock:
            self._changes += 1
            self._known = {
                digest: known
                for digest, known in self._known.items()
                if user != EVERYONE and user != str(known.identity.user_id)
            }


def _read(digest: str, read_at: float) -> Known | None:
    token = Token.objects.select_related("user").filter(digest=digest).first()
    if token is None or not token.user.is_active:
        return None
    expires = token.expiry.timestamp() if token.expiry else math.inf
    # Working out the identity also leaves the user's permissions cached on it.
    return Known(token, identity_of(token.user), read_at, expires) if time.time() < expires else None


def _copy(row: Any) -> Any:
    """`copy.copy` of a model goes through pickling's protocol, which takes several times as long."""
    twin = object.__new__(type(row))
    twin.__dict__.update(row.__dict__)
    twin._state = type(row._state)()
    twin._state.db, twin._state.adding = row._state.db, False
    return twin


known_tokens = per_process(KnownTokens)
