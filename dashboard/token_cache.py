"""A per-process cache of verified tokens, so that a repeated request needs no query."""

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
from seawall.sql.routing import primary

TOPIC = "tokens"
EVERYONE = ""
# How far the cache may lag the database. A revocation must apply within 1 s, and publishing takes the rest.
MAX_LAG = 0.9
# Entries expire, to catch changes that send no Django signal, such as those made in raw SQL.
MAX_AGE = 30.0
MAX_TOKENS = 10_000


@dataclass(frozen=True, slots=True)
class CachedToken:
    token: Token
    identity: Identity
    read_at: float
    expires: float  # Unix time.

    def credentials(self) -> tuple[Any, Token]:
        """Return copies of the user and the token, which one request may safely modify."""
        user, token = _copy(self.token.user), _copy(self.token)
        token._state.fields_cache["user"] = user
        return user, token


class TokenCache:
    def __init__(self) -> None:
        self._tokens: dict[str, CachedToken] = {}
        self._changes = 0
        self._lock = threading.Lock()
        self._pubsub = pubsub()
        self._pubsub_lag = config().redis.news_within
        self._pubsub.subscribe(TOPIC, lambda user: self.invalidate(user.decode()), on_gap=self.invalidate)

    def get(self, digest: str) -> CachedToken | None:
        """Return the cached token if it can still be trusted. This never blocks."""
        # Read this before the look-up. Every invalidation up to that time has then been applied to the entry.
        until = self._pubsub.current_until
        cached = self._tokens.get(digest)
        if cached is None:
            return None
        synced_until = -math.inf if until == math.inf else until - self._pubsub_lag
        now = time.monotonic()
        current = now - max(cached.read_at, synced_until) < MAX_LAG
        usable = current and now - cached.read_at < MAX_AGE and time.time() < cached.expires
        return cached if usable else None

    def load(self, digest: str) -> CachedToken | None:
        """Read and cache a token. Return None if it is missing or expired, or its user is inactive."""
        changes, read_at = self._changes, time.monotonic()
        cached = _read(digest, read_at)
        with self._lock:
            self._tokens.pop(digest, None)
            if cached and changes == self._changes:  # Otherwise the rows may predate an invalidation.
                self._tokens[digest] = cached
                if len(self._tokens) > MAX_TOKENS:
                    del self._tokens[next(iter(self._tokens))]
        return cached

    def invalidate(self, user: str = EVERYONE) -> None:
        """Drop the tokens of one user, given by primary key as text, or of everyone."""
        with self._lock:
            self._changes += 1
            self._tokens = {
                digest: cached
                for digest, cached in self._tokens.items()
                if user != EVERYONE and user != str(cached.identity.user_id)
            }


@primary()
def _read(digest: str, read_at: float) -> CachedToken | None:
    token = Token.objects.select_related("user").filter(digest=digest).first()
    if token is None or not token.user.is_active:
        return None
    expires = token.expiry.timestamp() if token.expiry else math.inf
    # Working out the identity also leaves the user's permissions cached on it.
    return CachedToken(token, identity_of(token.user), read_at, expires) if time.time() < expires else None


def _copy(row: Any) -> Any:
    """Copy a model instance. `copy.copy` uses the pickle protocol, which takes several times as long."""
    clone = object.__new__(type(row))
    clone.__dict__.update(row.__dict__)
    clone._state = type(row._state)()
    clone._state.db, clone._state.adding = row._state.db, False
    return clone


token_cache = per_process(TokenCache)
