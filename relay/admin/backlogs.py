from django.contrib import admin

from relay.deliveries import operations, overview
from relay.models import Backlog, Delivery
from seawall.interfaces.admin.depths import DepthsAdmin


@admin.register(Backlog)
class BacklogAdmin(DepthsAdmin):
    history, by, oldest = Delivery, "upstream", "oldest pending"
    lines = staticmethod(overview.backlogs)

    def set_paused(self, name: str, paused: bool, actor: str) -> str:
        backlog, _ = operations.set_paused(name, paused, actor)
        said = "paused. Writes are still stored, and reads go on" if paused else "resumed"
        return f"Deliveries to {backlog.upstream} are {said}."
