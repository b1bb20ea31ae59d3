import hashlib
import json
from copy import copy
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django import forms
from django.conf import settings

from jobs.definition.registry import registry
from jobs.models import Schedule
from jobs.schedules import drafts, operations
from jobs.schedules.errors import BadSchedule, ScheduleConflict
from jobs.schedules.timing import ALLOW, ONCE, SKIP, zone_names
from seawall.config.values import duration_text
from seawall.sql import clock

if TYPE_CHECKING:
    ModelForm = forms.ModelForm[Schedule]
else:
    ModelForm = forms.ModelForm


def _line(help_text: str, required: bool = False, **options: Any) -> forms.CharField:
    widget = forms.TextInput({"class": "vTextField"})
    return forms.CharField(widget=widget, help_text=help_text, required=required, **options)


def _lines(help_text: str) -> forms.CharField:
    widget = forms.Textarea({"class": "vLargeTextField", "rows": 3, "spellcheck": "false"})
    return forms.CharField(widget=widget, help_text=help_text, required=False)


class ScheduleForm(ModelForm):
    """Tries the change on a copy. The admin then has an operation make it."""

    name = _line("Letters, digits and . : _ -", required=True)
    job = forms.ChoiceField()
    arguments = _lines('JSON, by name: {"order_id": 7}')
    cron = _line(
        "Minute, hour, day, month, weekday (0 2 * * MON-FRI), seconds first (30 0 2 * * ?), or @daily."
    )
    every = _line("In place of cron: an interval such as 90s or 1h30m.")
    timezone = _line("Such as Europe/Paris.", label="Time zone")
    exclude = _lines(
        "Dates without a run, one a line: 2030-12-25, or a range such as 2030-12-24..2031-01-01."
    )
    misfire = _line("For ticks missed while no beat ran: skip, once, or how many to catch up.", initial=ONCE)
    overlap = forms.ChoiceField(
        choices=[(ALLOW, ALLOW), (SKIP, SKIP)],
        help_text="For a tick that comes before the last job has ended.",
    )

    # A digest of the schedule as it was when the form was opened.
    opened = forms.CharField(widget=forms.HiddenInput, required=False)

    class Meta:
        model = Schedule
        fields = ["paused"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.previewed: list[datetime] = []
        self.zones = zone_names().values()
        self.fields["timezone"].widget.attrs["list"] = "zones"
        self.fields["timezone"].initial = settings.TIME_ZONE
        jobs = sorted({*registry, self.instance.job_name})
        self.fields["job"] = forms.ChoiceField(choices=[(name, name or "---------") for name in jobs])
        if self.instance.pk:
            del self.fields["name"], self.fields["paused"]
            self.initial = _as_text(self.instance) | {"opened": _digest(self.instance)}
        elif "_preview" in self.data:
            self.fields["name"].required = self.fields["job"].required = False

    def clean(self) -> None:
        if self.errors:
            return
        try:
            if self.instance.pk:
                self._refuse_if_changed()
                drafts.apply(draft := copy(self.instance), self.chosen(), clock.now())
            elif not (self.cleaned_data["name"] and self.cleaned_data["job"]):
                timing = {name: self.cleaned_data[name] for name in drafts.TimingFields.__optional_keys__}
                self.previewed = operations.preview_timing(**timing)
                return
            else:
                draft = operations.draft(self.cleaned_data["name"], **self.chosen())
        except BadSchedule as error:
            self.add_error(error.field, error.message)
        except ScheduleConflict as error:
            self.add_error("name", str(error))
        else:
            if "_preview" in self.data:
                self.previewed = operations.preview(draft)

    def _refuse_if_changed(self) -> None:
        # The admin saves in the same transaction, so the lock holds until then.
        stored = Schedule.objects.select_for_update().filter(pk=self.instance.pk).first()
        if stored and self.cleaned_data["opened"] not in ("", _digest(stored)):
            theirs = [
                f"{name} is {value or 'empty'}"
                for name, value in _as_text(stored).items()
                if value != self.cleaned_data[name]
            ]
            if theirs:
                self.data = {**dict(self.data.items()), "opened": _digest(stored)}
                raise forms.ValidationError(
                    f"Somebody has changed this schedule since you opened it. Now {'; '.join(theirs)}. "
                    "Nothing was saved. Save again to replace that with what is below."
                )

    def is_valid(self) -> bool:
        return super().is_valid() and "_preview" not in self.data  # A preview shows the form again.

    def chosen(self) -> Any:
        fields = {name: self.cleaned_data[name] for name in drafts.Fields.__optional_keys__}
        return fields | {"arguments": drafts.read_arguments(fields["arguments"])}


def _as_text(schedule: Schedule) -> dict[str, str]:
    return {
        "job": schedule.job_name,
        "arguments": json.dumps(schedule.arguments, ensure_ascii=False) if schedule.arguments else "",
        "cron": schedule.cron,
        "every": duration_text(schedule.every) if schedule.every else "",
        "timezone": schedule.timezone,
        "exclude": "\n".join(schedule.exclude),
        "misfire": schedule.misfire,
        "overlap": schedule.overlap,
    }


def _digest(schedule: Schedule) -> str:
    return hashlib.sha256(json.dumps(_as_text(schedule)).encode()).hexdigest()
