"""Filters that take what an operator types."""

from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django import forms
from django.utils import timezone
from django_filters import CharFilter, ChoiceFilter
from django_filters.fields import ChoiceField

from seawall.config.values import seconds
from seawall.interfaces import parsing


class _AnyCaseField(ChoiceField):
    def to_python(self, value: Any) -> str:
        return str(super().to_python(value)).strip().lower()


class AnyCaseFilter(ChoiceFilter):
    field_class = _AnyCaseField

    def __init__(self, words: Collection[str], **options: Any) -> None:
        errors = {"invalid_choice": f"Choose one of {', '.join(words)}."}
        choices = [(word, word) for word in words]
        super().__init__(choices=choices, null_label=None, error_messages=errors, **options)


class _TextField(forms.CharField):
    def validate(self, value: Any) -> None:
        if not value.isprintable():  # PostgreSQL refuses NUL, and no driver takes a lone surrogate.
            raise forms.ValidationError("Use only printable characters.")


class TextFilter(CharFilter):
    field_class = _TextField

    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=255, **options)


class _PastField(forms.CharField):
    def to_python(self, value: Any) -> Any:
        if not (text := (value or "").strip()):
            return None
        with suppress(ValueError):
            return parsing.moment(text)
        if not text.isdigit():  # A bare number is refused, because it could be a year or seconds.
            with suppress(ValueError):
                return timezone.now() - timedelta(seconds=seconds(text.lower().removesuffix("ago")))
        raise forms.ValidationError("Write how long ago, such as 2h, or a time such as 2030-01-31T09:30Z.")


class PastFilter(CharFilter):
    field_class = _PastField
