"""Row counts by state for each queue or upstream, with a button to pause each."""

from collections.abc import Sequence
from typing import Any

from django.contrib import messages
from django.db.models import Model
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from seawall.errors import SeawallError
from seawall.formatting import NO_WORKER
from seawall.interfaces.admin.base import PageAdmin
from seawall.interfaces.backlogs import Backlog
from seawall.processes import presence


class DepthsAdmin(PageAdmin):
    history: type[Model]  # Whoever may view it may view this page.
    by: str  # The list filter that takes the name of a queue or upstream.
    oldest: str  # The heading of the column that shows the oldest row's age.

    def lines(self) -> Sequence[Backlog]:
        raise NotImplementedError

    def set_paused(self, name: str, paused: bool, actor: str) -> str:
        """Returns what to tell the operator."""
        raise NotImplementedError

    def more_context(self, lines: Sequence[Backlog]) -> dict[str, Any]:
        """Whatever else the model's list.html shows."""
        return {}

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        permission = f"{self.history._meta.app_label}.view_{self.history._meta.model_name}"
        return self.has_operate_permission(request) or request.user.has_perm(permission)

    def page_view(self, request: HttpRequest) -> HttpResponse:
        if request.method == "POST":
            self._switch(request)
            return HttpResponseRedirect(request.path)
        lines = self.lines()
        return self.render(
            request,
            "list",
            str(self.opts.verbose_name_plural).capitalize(),
            lines=lines,
            idle=all(depth == "0" for line in lines for depth in line.depths.values()),
            history=self.history._meta,
            by=self.by,
            oldest=self.oldest,
            no_worker="" if presence.present("worker") else NO_WORKER,
            **self.more_context(lines),
        )

    def _switch(self, request: HttpRequest) -> None:
        pause = "pause" in request.POST
        name = request.POST.get("pause" if pause else "resume", "")
        try:
            message = self.set_paused(name, pause, request.user.get_username())
            self.message_user(request, message, messages.SUCCESS)
        except SeawallError as error:
            self.message_user(request, str(error), messages.ERROR)
