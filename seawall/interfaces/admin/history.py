"""The admin of jobs and deliveries: their list, each row's timeline, and the actions on both."""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Generic
from uuid import UUID

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import BadRequest, PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils.html import format_html

from seawall.formatting import either, many, plural
from seawall.interfaces.admin.base import ONLY, ReadOnlyAdmin
from seawall.interfaces.admin.listing import CURSOR, NewestFirstList, selection_in
from seawall.interfaces.history.actions import MAX_AT_ONCE, Action, Applied
from seawall.interfaces.history.selection import BadFilter, Row, Selection
from seawall.interfaces.history.timeline import Link

_MAX_NAMED = 20
_SHOWN = "shown"  # This form field has a stamp for each row that the page showed. See `Selection.stamp`.


def badge(state: str, note: str = "") -> str:
    return format_html('<span class="seawall-badge {0}">{0}{1}</span>', state, note and f" {note}")


class NewestFirstAdmin(ReadOnlyAdmin, Generic[Row]):
    """A list of a table that may be too large to count or sort."""

    list_per_page = 50
    search_fields = ["id"]  # Only so that the box is shown.
    sortable_by = []  # Any other order would sort the whole history.
    show_facets = admin.ShowFacets.NEVER

    select: type[Selection[Row]]
    gone = "It may have been pruned."

    def annotate(self, rows: Sequence[Row]) -> None:
        """Look up, for a whole page of the list at once, what its columns need."""

    def stamps(self, rows: Iterable[Row]) -> str:
        return ""

    def get_queryset(self, request: HttpRequest) -> QuerySet[Row]:
        return self.select.selectable()

    def row_for(self, request: HttpRequest, object_id: str) -> Row | None:
        """The row that a page is about. If it is gone, the next page says so."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        row: Row | None = self.get_object(request, object_id)
        if row is None:
            self.message_user(
                request, f"There is no such {self.opts.verbose_name}. {self.gone}", messages.WARNING
            )
        return row

    def get_changelist(self, request: HttpRequest, **_: Any) -> type[ChangeList]:
        return NewestFirstList

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return lookup == CURSOR or lookup in self.select.filter_set.base_filters

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        title = str(self.opts.verbose_name_plural).capitalize()
        context = {"title": title, "may_operate": self.has_operate_permission(request)}
        return super().changelist_view(request, context | (extra_context or {}))

    def response_action(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse | None:
        try:
            self.selected(request)
        except (BadFilter, ValueError):
            self.message_user(request, "The selection is not valid, so nothing changed.", messages.ERROR)
            return None
        return super().response_action(request, *args, **kwargs)

    def redirect(self, page: str, *args: Any) -> HttpResponse:
        name = f"admin:{self.opts.app_label}_{self.opts.model_name}_{page}"
        return HttpResponseRedirect(reverse(name, args=args, current_app=self.admin_site.name))

    def selected(self, request: HttpRequest) -> Selection[Row]:
        if ONLY in request.POST:
            return self.select.of([UUID(each) for each in request.POST[ONLY].split(" ", MAX_AT_ONCE - 1)])
        if request.POST.get("select_across") == "1":
            return selection_in(request, self.select)
        return self.select.of([UUID(each) for each in request.POST.getlist(ACTION_CHECKBOX_NAME)])


class HistoryAdmin(NewestFirstAdmin[Row]):
    open_states: Collection[str]  # A row's page updates itself while it is in one of these.
    verbs: Mapping[str, Action[Row]]
    consequences: Mapping[str, str]  # The warning of each verb that needs confirmation.

    def link(self, row: Row) -> Link:
        raise NotImplementedError

    def timeline_context(self, request: HttpRequest, row: Row) -> dict[str, Any]:
        """The `entries`, and whatever else the model's timeline.html shows."""
        raise NotImplementedError

    def needs_confirmation(self, action: Action[Row], selection: Selection[Row]) -> bool:
        return action.verb in self.consequences

    def warning(self, action: Action[Row], targets: Sequence[Row]) -> str:
        """What a confirmation should stress about these rows."""
        return ""

    def answers(self, action: Action[Row], targets: Sequence[Row]) -> dict[str, str]:
        """A confirmation's buttons, by the value that each posts as `confirmed`."""
        return {"yes": f"Yes, {action.verb.replace('-', ' ')}"}

    def stamps(self, rows: Iterable[Row]) -> str:
        """The value of a form's `shown` field, with which its action applies only to what the page shows."""
        return " ".join(f"{row.pk}={self.select.stamp(row)}" for row in rows)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        row: Any = self.row_for(request, object_id)
        if row is None:
            return self.redirect("changelist")
        allowed = self.verbs if self.has_operate_permission(request) else {}
        if request.method == "POST":
            if (action := allowed.get(request.POST.get("action", ""))) is None:
                raise PermissionDenied
            page = self.act(request, action, self.select.of([row.pk]))
            return page or HttpResponseRedirect(request.get_full_path())
        verbs = [verb for verb, action in allowed.items() if row.state in action.states]
        context = {"is_open": row.state in self.open_states} | self.timeline_context(request, row)
        context["shown"] = self.stamps([row])
        return self.render(request, "timeline", self.link(row).text, row=row, verbs=verbs, **context)

    def act(
        self, request: HttpRequest, action: Action[Row], selection: Selection[Row]
    ) -> HttpResponse | None:
        """Return the confirmation page if one is needed. Otherwise apply the action and return None."""
        if request.POST.get("confirmed") != "yes" and self.needs_confirmation(action, selection):
            return self.ask(request, action, selection)
        self.apply(request, action, selection)
        return None

    def ask(
        self,
        request: HttpRequest,
        action: Action[Row],
        selection: Selection[Row],
        *,
        name_each: bool = False,
    ) -> HttpResponse | None:
        """The confirmation page. With `name_each` it covers one page of rows, and lists them all."""
        most = self.list_per_page if name_each else MAX_AT_ONCE
        if not (found := list(islice(action.targets(selection), most + 1))):
            self._tell(request, action, selection, Applied(skipped=len(selection.ids)))
            return None
        targets = found[:most]
        named = targets if name_each else targets[:_MAX_NAMED]
        oldest = "the oldest " if len(found) > most and action.takes_oldest_first else ""
        which = oldest + plural(len(targets), action.noun)
        matching = "" if selection.ids else f"These match your selection ({selection}). "
        if len(found) > most and not name_each:
            matching += f"More remain. `{_command(action, selection)}` takes them all. "
        return self.confirm(
            request,
            action.question(which),
            action.verb,
            matching + self.consequences[action.verb],
            only=[row.pk for row in targets],
            fields={_SHOWN: self.stamps(targets)},
            links=[(self.link(row), getattr(row, self.select.attempt_field)) for row in named],
            unnamed=len(targets) - len(named),
            warning=self.warning(action, targets),
            danger=action.verb == "cancel",
            answers=self.answers(action, targets),
        )

    def apply(self, request: HttpRequest, action: Action[Row], selection: Selection[Row]) -> None:
        selection = replace(selection, shown=_shown_in(request))
        self._tell(request, action, selection, action.apply(selection, request.user.get_username()))

    def _tell(
        self, request: HttpRequest, action: Action[Row], selection: Selection[Row], applied: Applied
    ) -> None:
        if applied.changed:
            self.message_user(request, action.summary(applied), messages.SUCCESS)
        if applied.next:
            advice = "More remain. Do this again"
            advice += (
                "." if selection.ids else f", or run `{_command(action, selection)}`, which takes them all."
            )
            self.message_user(request, advice, messages.WARNING)
        if outdated := applied.outdated:
            advice = (
                f"{plural(outdated, action.noun)} changed after the page was shown, by another attempt or "
                f"by someone else, and {pluralize(outdated, 'was,were')} not {action.done}. "
                f"Look at {pluralize(outdated, 'it,them')} again before you repeat this."
            )
            self.message_user(request, advice, messages.WARNING)
        for why, count in applied.refused.items():
            self.message_user(
                request, f"{plural(count, action.noun)} not {action.done}. {why}", messages.WARNING
            )
        if (left := applied.skipped - outdated - applied.refused.total()) > 0:
            advice = f"{left} left as {pluralize(left, 'it was,they were')}. {action.rule}"
            self.message_user(request, advice, messages.WARNING)
        elif not (applied.changed or outdated or applied.refused):
            usual = f"Filters without a state take only {either(action.usual_states)} ones."
            advice = action.rule if "state" in selection.filters else usual
            self.message_user(request, f"No {action.noun} was {action.done}. {advice}", messages.WARNING)


def _shown_in(request: HttpRequest) -> dict[UUID, str]:
    pairs = (each.partition("=") for each in request.POST.get(_SHOWN, "").split())
    try:
        return {UUID(id): stamp for id, _, stamp in pairs}
    except ValueError:
        raise BadRequest("The form does not say which rows it showed.") from None


def _command(action: Action[Any], selection: Selection[Any]) -> str:
    filters = selection.filters or {"until": "0s"}  # The command refuses to act without a filter.
    flags = (f"--{name.replace('_', '-')}={shlex.quote(value)}" for name, value in filters.items())
    return " ".join(["seawall", many(action.noun), action.verb, *flags])
