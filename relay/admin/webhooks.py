from collections import Counter
from collections.abc import Sequence
from typing import Any, cast
from uuid import UUID

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import BinaryField, QuerySet
from django.db.models.functions import Length, Substr
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.defaultfilters import truncatechars
from django.urls import URLPattern, path
from django.utils.html import format_html, format_html_join

from jobs import JobError
from jobs.models import Job
from jobs.models import State as JobState
from relay.admin import bodies, filters
from relay.admin.selections import WebhookSelection
from relay.deliveries.states import State
from relay.errors import Refusal
from relay.models import Delivery, Webhook
from relay.webhooks import actions, listing
from seawall.formatting import excerpt, plural, timestamp
from seawall.interfaces.admin.history import NewestFirstAdmin, badge
from seawall.interfaces.history.actions import MAX_AT_ONCE
from seawall.interfaces.history.selection import Selection
from seawall.panels import admin_url

BODY_SHOWN = 16 * 1024  # Bytes.
_MAX_NAMED = 20
_HANDLERS = "handlers"  # `annotate` stores here the kind, state and URL of a row's job and delivery.
_PRUNED = "pruned"
_SUCCESSES = {JobState.SUCCEEDED, State.DELIVERED}


@admin.register(Webhook)
class WebhookAdmin(NewestFirstAdmin[Webhook]):
    list_display = ["webhook", "status", "source", "provider_id", "created", "handling"]
    list_filter = (filters.WebhookStateFilter, filters.SourceFilter, filters.SinceFilter)
    search_help_text = "An id or an order key, or part of a type or of the provider's id."
    actions = ["replay"]

    select = WebhookSelection

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.body_view)
        return [path("<uuid:id>/body/", view, name="seawall_relay_webhook_body"), *super().get_urls()]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Webhook]:
        return listing.with_state(Webhook.objects.defer("stored_body"))

    def body_view(self, request: HttpRequest, id: UUID) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if (body := Webhook.objects.filter(id=id).values_list("stored_body", flat=True).first()) is None:
            raise Http404("That body is not kept.")
        return bodies.response(request, body, str(id))

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if (row := self.row_for(request, object_id)) is None:
            return self.redirect("changelist")
        if request.method == "POST":
            if request.POST.get("action") != "replay" or not self.has_operate_permission(request):
                raise PermissionDenied
            page = self._replay(request, self.select.of([row.id]))
            return page or HttpResponseRedirect(request.get_full_path())
        self.annotate([row])
        start = Substr("stored_body", 1, BODY_SHOWN, output_field=BinaryField())
        body, size = Webhook.objects.filter(id=row.id).values_list(start, Length("stored_body")).first() or (
            b"",
            0,
        )
        return self.render(
            request,
            "read",
            f"{self.webhook(row)} from {row.source}",
            row=row,
            status=self.status(row),
            handling=self.handling(row),
            received=timestamp(row.received_at),
            headers="\n".join(f"{name}: {value}" for name, value in sorted(row.stored_headers.items())),
            body=excerpt(body or b"", BODY_SHOWN),
            size=size,
            is_cut=size > BODY_SHOWN,
        )

    def annotate(self, rows: Sequence[Webhook]) -> None:
        found: dict[UUID, list[tuple[str, str, str]]] = {row.id: [] for row in rows}
        for model in (Job, Delivery):
            kind = model.__name__.lower()
            ids = {row.id: id for row in rows if (id := getattr(row, f"{kind}_id"))}
            states = dict(model.objects.filter(id__in=ids.values()).values_list("id", "state"))
            for own, id in ids.items():
                url = admin_url(f"{model._meta.app_label}_{kind}_change", id) if id in states else ""
                found[own].append((kind, states.get(id, _PRUNED), url))
        for row in rows:
            setattr(row, _HANDLERS, found[row.id])

    @admin.display(description="type")
    def webhook(self, webhook: Webhook) -> str:
        return truncatechars(webhook.type, 60) or "A webhook"

    @admin.display(description="state")
    def status(self, webhook: Webhook) -> str:
        return badge(cast(Any, webhook).state)

    @admin.display(description="received")
    def created(self, webhook: Webhook) -> str:
        return timestamp(webhook.received_at)

    @admin.display(description="handled by")
    def handling(self, webhook: Webhook) -> str:
        links = (
            (format_html('<a href="{}">{}</a>', url, kind) if url else kind, badge(state))
            for kind, state, url in getattr(webhook, _HANDLERS)
        )
        return format_html_join("", "<div>{} {}</div>", links)

    @admin.action(description="Replay selected webhooks", permissions=["operate"])
    def replay(self, request: HttpRequest, _: QuerySet[Webhook]) -> HttpResponse | None:
        return self._replay(request, self.selected(request))

    def _replay(self, request: HttpRequest, selection: Selection[Webhook]) -> HttpResponse | None:
        # The oldest go first, so that those with one order key keep their order.
        found = list(selection.rows.defer(*selection.bulky).order_by("id")[: MAX_AT_ONCE + 1])
        rows = found[:MAX_AT_ONCE]
        if rows and not (request.POST.get("confirmed") == "yes" and selection.ids):
            return self._ask(request, rows, has_more=len(found) > len(rows))
        refused: Counter[str] = Counter()
        for id in (row.id for row in rows):
            try:
                actions.replay(id, request.user.get_username())  # One at a time, as a body may be large.
            except (Refusal, JobError) as error:
                refused[str(error)] += 1
        if (done := len(rows) - refused.total()) or not refused:
            self.message_user(request, f"{plural(done, 'webhook')} replayed.", messages.SUCCESS)
        for why, count in refused.items():
            self.message_user(request, f"{plural(count, 'webhook')} not replayed. {why}", messages.WARNING)
        return None

    def _ask(self, request: HttpRequest, rows: Sequence[Webhook], *, has_more: bool) -> HttpResponse:
        self.annotate(rows)
        twice = sum(
            bool(row.handled_at) or any(state in _SUCCESSES for _, state, _ in getattr(row, _HANDLERS))
            for row in rows
        )
        return self.confirm(
            request,
            f"Replay {'the oldest ' * has_more}{plural(len(rows), 'webhook')}?",
            "replay",
            "Each is handled again, as its source is configured now, unless it is still being handled.",
            [f"{self.webhook(row)} from {row.source} {row.provider_id}" for row in rows[:_MAX_NAMED]],
            only=[row.id for row in rows],
            unnamed=max(0, len(rows) - _MAX_NAMED),
            warning=twice
            and f"{twice} of these may be handled twice, because the earlier handling has succeeded.",
            danger=False,
        )
