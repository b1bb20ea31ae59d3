from rest_framework.routers import SimpleRouter

from jobs.api.events import Events
from jobs.api.jobs import Jobs
from jobs.api.queues import Queues
from jobs.api.schedules import router_urls

app_name = "seawall_jobs"

_router = SimpleRouter(use_regex_path=False)
_router.register("jobs", Jobs, basename="job")
_router.register("events", Events, basename="event")
_router.register("queues", Queues, basename="queue")

urlpatterns = [*_router.urls, *router_urls]
