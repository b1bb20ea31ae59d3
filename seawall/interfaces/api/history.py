"""Serializers for bulk actions on jobs or deliveries."""

from collections.abc import Mapping
from typing import Any

from django_filters import FilterSet
from rest_framework import serializers
from rest_framework.response import Response

from seawall.interfaces.api.fields import Id, Input, Text, Word
from seawall.interfaces.history.actions import MAX_AT_ONCE, Action
from seawall.interfaces.history.selection import BadFilter, Row, Selection


class FilterSerializer(Input):
    filter_set: type[FilterSet]

    def get_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, each in self.filter_set.base_filters.items():
            options = {"required": False, "help_text": each.extra["help_text"]}
            words = [word for word, _ in each.extra.get("choices", ())]
            text = {"max_length": 255, "trim_whitespace": each.extra.get("strip", True)}
            fields[name] = Word(words, **options) if words else Text(**text, **options)
        return fields


class SelectionSerializer(Input):
    """Give either `ids`, or a `filter` that is not empty."""

    ids = serializers.ListField(child=Id(), required=False, min_length=1, max_length=MAX_AT_ONCE)
    filter: FilterSerializer
    after = Id(required=False, help_text="The `next` of the previous answer.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if bool(attrs.get("ids")) == bool(attrs.get("filter")):
            raise serializers.ValidationError("Give either `ids`, or a `filter` that is not empty.")
        return attrs


class AppliedSerializer(serializers.Serializer[Any]):
    changed = serializers.IntegerField()
    skipped = serializers.IntegerField(help_text="Those that are missing, or whose state does not allow it.")
    stopping = serializers.IntegerField(
        required=False, help_text="If any of `changed` were running, and so were only asked to stop."
    )
    follow_ups = serializers.IntegerField(
        required=False, help_text="If other jobs needed those of `changed`, and are cancelled with them."
    )
    refused = serializers.DictField(
        child=serializers.IntegerField(),
        required=False,
        help_text="If any of `skipped` were in a state that allows it: how many, by the reason.",
    )
    next = serializers.UUIDField(allow_null=True, help_text="If more remain, send this as `after`.")


def apply_to_many(
    action: Action[Row], select: type[Selection[Row]], given: Mapping[str, Any], actor: str
) -> Response:
    """`given` is what a `SelectionSerializer` has read."""
    try:
        selection = select.of(given["ids"]) if "ids" in given else select.matching(given["filter"])
    except BadFilter as error:
        raise serializers.ValidationError(str(error)) from None
    applied = action.apply(selection, actor, after=given.get("after"))
    counts = {"changed": applied.changed, "skipped": applied.skipped, "next": applied.next, **applied.extras}
    refused = {"refused": applied.refused} if applied.refused else {}
    return Response(AppliedSerializer({**counts, **refused}).data)
