from typing import Any

from django.contrib import admin
from django.http import HttpRequest, HttpResponse

from seawall.formatting import timestamp
from seawall.interfaces.admin.base import ReadOnlyAdmin
from seawall.models import AuditRecord


class _DayFilter(admin.DateFieldListFilter):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.title = "time"


@admin.register(AuditRecord)
class AuditRecordAdmin(ReadOnlyAdmin):
    list_display = ["time", "actor", "action", "target"]
    list_display_links = None
    list_filter = ["action", "actor", ("at", _DayFilter)]
    search_fields = ["actor", "action", "target", "ids"]
    search_help_text = "Who did it, what they did, or to what, such as the id of a job or a delivery."

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"title": "Audit records"} | (extra_context or {}))

    @admin.display(ordering="id")
    def time(self, record: AuditRecord) -> str:
        return timestamp(record.at)
