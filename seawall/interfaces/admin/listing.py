"""A change list with cursor pagination. Django's own would count the table and page with OFFSET."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.views.main import SEARCH_VAR, ChangeList
from django.db.models import QuerySet
from django.http import HttpRequest

from seawall.interfaces.history.selection import BadFilter, Row, Selection

CURSOR = "before"


def selection_in(request: HttpRequest, select: type[Selection[Row]]) -> Selection[Row]:
    """The rows that match the filters and the search in the URL."""
    given = {name: request.GET.get(name, "") for name in select.filter_set.base_filters}
    given["search"] = request.GET.get(SEARCH_VAR, given["search"])
    return select.matching({name: value for name, value in given.items() if value.strip()})


class NewestFirstList(ChangeList):
    model_admin: Any  # A `NewestFirstAdmin`.
    problem = ""  # The error to show if the URL's parameters are invalid.
    before: UUID | None = None

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        select = self.model_admin.select
        names = list(select.filter_set.base_filters)
        self.params.pop(CURSOR, None)  # So that a change of filter starts at the newest row.
        self.filter_params.pop(CURSOR, None)
        self.filter_specs, self.has_filters, *_ = self.get_filters(request)
        self.has_active_filters = any(name in self.params for name in names)
        self.clear_all_filters_qs = self.get_query_string(remove=names)
        try:
            self.before = UUID(request.GET[CURSOR]) if CURSOR in request.GET else None
            self.selection = selection_in(request, select)
        except (BadFilter, ValueError) as error:
            not_an_id = f"`before` is not a {self.opts.verbose_name}'s id."
            self.problem = str(error) if isinstance(error, BadFilter) else not_an_id
        return self.root_queryset.none()  # Actions read the selection from the request.

    def get_results(self, request: HttpRequest) -> None:
        rows = [] if self.problem else self.selection.newest(self.list_per_page + 1, self.before)
        self.result_list = rows[: self.list_per_page]
        self.model_admin.annotate(self.result_list)
        self.shown = self.model_admin.stamps(self.result_list)
        self.result_count = self.full_result_count = len(self.result_list)
        self.show_admin_actions = bool(rows)
        self.show_full_result_count = self.can_show_all = self.multi_page = False
        has_older = len(rows) > self.list_per_page
        self.older_url = self.get_query_string({CURSOR: self.result_list[-1].id}) if has_older else ""
        self.newest_url = self.get_query_string() if self.before else ""

    @property
    def active_filters(self) -> list[tuple[str, str, str]]:
        """The name and the value of each filter in use, and the URL of the list without it."""
        return [
            (name.replace("_", " "), value, self._without(name))
            for name, value in ({} if self.problem else self.selection.filters).items()
        ]

    def _without(self, name: str) -> str:
        return self.get_query_string(dict.fromkeys([name, SEARCH_VAR] if name == "search" else [name]))


class Offer(admin.SimpleListFilter):
    """A filter that only shows links. Its choices are fixed, since Django's would scan the table."""

    def words(self) -> Iterable[str]:
        raise NotImplementedError

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        chosen = [value] if (value := self.value()) else []
        return [(word, self.label(word)) for word in dict.fromkeys([*self.words(), *chosen])]

    def label(self, word: str) -> str:
        return word

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset


class SinceFilter(Offer):
    parameter_name = "since"
    labels = {"1h": "past hour", "1d": "past day", "7d": "past week"}

    def words(self) -> Iterable[str]:
        return self.labels

    def label(self, word: str) -> str:
        return self.labels.get(word, f"since {word}")
