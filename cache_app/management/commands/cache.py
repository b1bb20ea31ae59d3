from typing import Any

from cache_app import operations
from seawall.interfaces.commands import VerbCommand


class Command(VerbCommand):
    help = "Look into the cache, and remove entries from every process."

    def add_verbs(self) -> None:
        self.verb(self.stats)
        self.verb(self.inspect).add_argument("key", help="the entry's key, or a relay URL")
        self.verb(self.delete).add_argument(
            "keys", nargs="+", metavar="key", help="an entry's key, or a relay URL"
        )
        self.verb(self.invalidate).add_argument(
            "tags", nargs="+", metavar="tag", help="a tag, in its exact case, or a relay URL"
        )
        self.verb(self.clear)

    def stats(self, **_: Any) -> Any:
        """Show hits, misses and loads, summed over all processes."""
        return operations.stats()

    def inspect(self, key: str, **_: Any) -> Any:
        """Show an entry's size, tags and lifetimes in seconds."""
        return operations.inspect(key)

    def delete(self, keys: list[str], **_: Any) -> Any:
        """Remove entries by key."""
        return operations.delete(keys, self.actor)

    def invalidate(self, tags: list[str], **_: Any) -> Any:
        """Remove every entry that has one of the tags."""
        return operations.invalidate(tags, self.actor)

    def clear(self, **_: Any) -> Any:
        """Remove every entry. Nothing else in Redis is touched."""
        return operations.clear(self.actor)
