from typing import Any

from rest_framework import serializers

from cache_app import operations
from cache_app.data.keys import MAX_KEY_LENGTH, MAX_TAG_LENGTH, MAX_TAGS
from seawall.interfaces.api.fields import Input, Text, Word

MAX_AT_ONCE = 1000  # That many of the longest keys fit in a body.


def _name(longest: int) -> Text:
    def check(name: str) -> None:
        if len(name) > longest and not operations.resolve(name):
            raise serializers.ValidationError(f"Only a relay URL may have more than {longest} characters.")

    return Text(max_length=operations.MAX_URL_LENGTH, trim_whitespace=False, validators=[check])


class CacheKeySerializer(Input):
    key = _name(MAX_KEY_LENGTH)


class CacheKeysSerializer(Input):
    keys = serializers.ListField(child=_name(MAX_KEY_LENGTH), min_length=1, max_length=MAX_AT_ONCE)


class CacheTagsSerializer(Input):
    tags = serializers.ListField(child=_name(MAX_TAG_LENGTH), min_length=1, max_length=MAX_TAGS)


class CacheStatsSerializer(serializers.Serializer[Any]):
    def get_fields(self) -> dict[str, Any]:
        counts: dict[str, Any] = {name: serializers.IntegerField() for name in operations.COUNTS}
        return counts | {"hit_ratio": serializers.FloatField(allow_null=True)}


class CacheEntrySerializer(serializers.Serializer[Any]):
    """Times are in seconds."""

    key = serializers.CharField()
    state = Word(["fresh", "stale"])
    size = serializers.IntegerField(help_text="In bytes.")
    tags = serializers.ListField(child=serializers.CharField())
    age = serializers.FloatField()
    fresh_for = serializers.FloatField()
    kept_for = serializers.FloatField()
    sliding = serializers.FloatField(allow_null=True)
    variants = serializers.IntegerField(required=False, help_text="For a URL: the entries of its path.")


class CacheDeletedSerializer(serializers.Serializer[Any]):
    deleted = serializers.ListField(child=serializers.CharField())


class CacheInvalidatedSerializer(serializers.Serializer[Any]):
    invalidated = serializers.ListField(child=serializers.CharField())
    unmatched = serializers.ListField(
        child=serializers.CharField(), help_text="Nothing was cached for these."
    )


class CacheClearedSerializer(serializers.Serializer[Any]):
    cleared = serializers.BooleanField()
