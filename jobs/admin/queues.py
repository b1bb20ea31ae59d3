from collections.abc import Sequence
from typing import Any

from django.contrib import admin

from jobs import overview
from jobs.models import Job, Queue
from jobs.operating import key_backlogs, operations
from seawall.interfaces.admin.depths import DepthsAdmin
from seawall.interfaces.backlogs import Backlog


@admin.register(Queue)
class QueueAdmin(DepthsAdmin):
    history, by, oldest = Job, "queue", "oldest due"
    lines = staticmethod(overview.queues)

    def more_context(self, lines: Sequence[Backlog]) -> dict[str, Any]:
        return {"backlogs": key_backlogs.largest(lines), "incomplete": key_backlogs.INCOMPLETE}

    def set_paused(self, name: str, paused: bool, actor: str) -> str:
        queue, _ = operations.set_paused(name, paused, actor)
        said = "paused. Its running jobs finish, and no other starts" if paused else "resumed"
        return f"The queue {queue.name} is {said}."
