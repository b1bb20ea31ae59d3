from collections.abc import Callable
from typing import Any

from django import forms
from django.utils.functional import lazy
from django.utils.timezone import get_current_timezone_name

from jobs.definition.options import MAX_KEY_LENGTH
from jobs.definition.registry import registry
from jobs.operating import operations
from jobs.operating.selection import PRIORITIES
from seawall.config.values import seconds
from seawall.interfaces import parsing
from seawall.interfaces.json_input import json_object, typed_value


class _ParsedField(forms.CharField):
    """Parses its value with `parse`, and reports a ValueError as a validation error."""

    def __init__(self, parse: Callable[[str], Any], required: bool = False, **options: Any) -> None:
        super().__init__(required=required, **options)
        self.parse = parse

    def clean(self, value: Any) -> Any:
        try:
            return self.parse(text) if (text := super().clean(value)) else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


def _run_at_help() -> str:
    return f"Such as 2030-01-31 09:30. It is in {get_current_timezone_name()} unless it has an offset."


class EnqueueForm(forms.Form):
    name = forms.ChoiceField(
        label="Job", choices=lambda: [("", "Choose one"), *((name, name) for name in sorted(registry))]
    )
    arguments = _ParsedField(
        json_object,
        widget=forms.Textarea({"rows": 5, "spellcheck": "false"}),
        help_text='A JSON object, by the names of its parameters: {"order_id": 7}',
    )
    delay = _ParsedField(seconds, help_text="Such as 5m. Without it or a time, the job runs now.")
    run_at = _ParsedField(parsing.moment, help_text=lazy(_run_at_help, str)())
    priority = forms.TypedChoiceField(
        choices=[("", "The job's own"), *((name, name) for name in PRIORITIES)],
        required=False,
        empty_value=None,
    )
    queue = _ParsedField(str, max_length=64, help_text="If not the job's own. A worker must serve it.")
    key = _ParsedField(
        str, label="Idempotency key", max_length=MAX_KEY_LENGTH, help_text="The same key again adds no job."
    )
    order_key = _ParsedField(
        str, max_length=MAX_KEY_LENGTH, help_text="If not the job's own. Jobs with one key run one at a time."
    )
    fair_key = _ParsedField(
        str, max_length=MAX_KEY_LENGTH, help_text="If not the job's own. Keys take turns in a queue."
    )
    expires = _ParsedField(
        operations.expiry, help_text="Such as 1h after it is due, or a time. If not started, it is cancelled."
    )


class EmitForm(forms.Form):
    event = _ParsedField(str, required=True, max_length=MAX_KEY_LENGTH, help_text="Its name, such as paid:7.")
    value = _ParsedField(
        typed_value,
        widget=forms.Textarea({"rows": 5, "spellcheck": "false"}),
        help_text='Optional. JSON such as {"cents": 990}, true or 7. Plain words are taken as text.',
    )


class PruneForm(forms.Form):
    keep = _ParsedField(
        seconds, required=True, label="Keep the past", help_text="Such as 7d or 12h. 0 keeps none of them."
    )
