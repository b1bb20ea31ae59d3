from rest_framework.routers import SimpleRouter

from relay.api.backlogs import Backlogs
from relay.api.deliveries import Deliveries
from relay.api.webhooks import Endpoints, Messages, Received

app_name = "seawall_relay_api"

_router = SimpleRouter(use_regex_path=False)
_router.register("deliveries", Deliveries, basename="delivery")
_router.register("backlogs", Backlogs, basename="backlog")
_router.register("webhooks/endpoints", Endpoints, basename="endpoint")
_router.register("webhooks/messages", Messages, basename="message")
_router.register("webhooks/received", Received, basename="webhook")

urlpatterns = _router.urls
