"""The names under which a caller's keys and tags are stored.

With a `KEY_FUNCTION` in `CACHES`, a stored name ends in a digest of what that function makes of it. Process
memory, single flight, locks and the backplane see only stored names, so they all keep tenants apart.
"""

import hashlib
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple, TypeAlias, TypeVar

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.cache import DEFAULT_CACHE_ALIAS
from django.core.cache.backends.base import default_key_func, get_key_func

from cache_app.config import config
from cache_app.data.io_modes import SYNC, IOMode
from cache_app.data.keys import ANY_TAG, INTERNAL, to_wire

T = TypeVar("T")
KeyFunction: TypeAlias = Callable[[str], object]


def configured_key_function() -> KeyFunction | None:
    """The `KEY_FUNCTION` of Seawall's entry in `CACHES`, or else that of the default cache."""
    for alias in (config().redis.alias, DEFAULT_CACHE_ALIAS):
        params = settings.CACHES.get(alias, {})
        if (function := get_key_func(params.get("KEY_FUNCTION"))) is not default_key_func:
            prefix, version = params.get("KEY_PREFIX", ""), params.get("VERSION", 1)
            return lambda name: function(name, prefix, version)
    return None


def family_of(start: str) -> str:
    """Return the family tag that covers every tag which begins with `start`.

    Tags such as "price:1" and "price:2" form the family "price:". Invalidating it removes both.
    """
    kind, colon, _ = start.partition(":")
    return _family(kind) if colon else ANY_TAG


@lru_cache(maxsize=1024)  # So that a family's entries share one string.
def _family(kind: str) -> str:
    return f"{ANY_TAG}{kind}:"


def copies_of(key: str) -> str:
    """A tag that each tenant's entry for the key has."""
    return f"{INTERNAL}key:{_digest(key)}"


def _common(tag: str) -> str:
    """Return the form of the tag that Seawall's own entries carry, which any tenant can invalidate."""
    return f"{tag}{INTERNAL}common"


class Naming(NamedTuple):
    key_function: KeyFunction | None = None
    is_literal: bool = False  # For Seawall's own entries, which belong to no tenant.
    has_tenants: bool = False

    def stored(self, name: str) -> str:
        """The calling tenant's name for a key or a tag."""
        if self.key_function is None:
            return name
        return f"{name}{INTERNAL}{_digest(str(self.key_function(name)))}"

    def invalidated_by(self, tag: str) -> list[str]:
        return [tag] if self.key_function is None else [self.stored(tag), _common(tag)]

    def entry_tags(self, key: str, tags: Iterable[str]) -> frozenset[str]:
        """Return the tags to store with an entry: the given ones, their families and the tenant's forms.

        Each tag is also stored unchanged, so that it can be invalidated for all tenants at once.
        """
        carried = set(tags)
        families = {family_of(tag) for tag in carried if not tag.startswith(INTERNAL)}
        # A write to a model may invalidate ANY_TAG. That must not remove the stale answers which the relay
        # keeps for an outage.
        if self.is_literal:
            families.discard(ANY_TAG)
        elif families:
            families.add(ANY_TAG)
        if self.key_function is not None:
            carried.update([copies_of(key), *map(self.stored, carried)])
        elif self.has_tenants:
            carried.update([*map(_common, carried)])
        return frozenset(carried | families)

    async def with_tenant(self, mode: IOMode, call: Callable[[], T]) -> T:
        """Run `call` where Django's async cache methods run the key function: on the thread for sync code.

        A tenant that is kept on the database connection, as in django-tenants, is known only there.
        """
        return call() if self.key_function is None or mode is SYNC else await sync_to_async(call)()


def _digest(text: str) -> str:
    return hashlib.sha256(to_wire(text)).hexdigest()[:32]
