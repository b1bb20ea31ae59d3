"""Serializers and fields that read input the same way in every app."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from django.http import QueryDict
from rest_framework import ISO_8601, serializers

from seawall.formatting import one_line


def refuse_unknown(given: Iterable[str], known: Collection[str]) -> None:
    """Refuse unknown names. Ignoring a misspelt one could cancel more rows, or use the wrong time zone."""
    for name in given:
        if name not in known:
            message = f"No such field. There are: {', '.join(known) or 'none'}."
            raise serializers.ValidationError({one_line(name[:60]): [message]})


def check_query(query: QueryDict, known: Collection[str]) -> None:
    """Refuse unknown, repeated and empty parameters. An unset shell variable gives an empty one."""
    refuse_unknown(query, known)
    for name, values in query.lists():
        if len(values) > 1 or not values[0]:
            raise serializers.ValidationError({name: ["Give it one value, or leave it out."]})


class Input(serializers.Serializer[Any]):
    """Refuses unknown fields."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            refuse_unknown(data, self.fields)
        return super().to_internal_value(data)


class Text(serializers.CharField):
    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):  # DRF would take a number.
            self.fail("invalid")
        if self.max_length is not None and len(data) > self.max_length:  # Before trimming, as in the schema.
            self.fail("max_length", max_length=self.max_length)
        return super().to_internal_value(data)


class Id(serializers.UUIDField):
    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, str):
            self.fail("invalid")
        return super().to_internal_value(data.strip())


class Word(serializers.ChoiceField):
    """One of the choices, in any letter case."""

    def to_internal_value(self, data: Any) -> Any:
        for spelling, choice in self.choice_strings_to_values.items():
            if spelling.lower() == str(data).strip().lower():
                return choice
        raise serializers.ValidationError(f"Choose one of {', '.join(self.choice_strings_to_values)}.")


class Time(serializers.DateTimeField):
    format = ISO_8601
