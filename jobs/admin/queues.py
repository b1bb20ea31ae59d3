from django.contrib import admin

from jobs import overview
from jobs.models import Job, Queue
from jobs.operating import operations
from seawall.interfaces.admin.depths import DepthsAdmin


@admin.register(Queue)
class QueueAdmin(DepthsAdmin):
    history, by, oldest = Job, "queue", "oldest due"
    lines = staticmethod(overview.queues)

    def set_paused(self, name: str, paused: bool, actor: str) -> str:
        queue, _ = operations.set_paused(name, paused, actor)
        said = "paused. Its running jobs finish, and no other starts" if paused else "resumed"
        return f"The queue {queue.name} is {said}."
