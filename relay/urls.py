from django.db.transaction import non_atomic_requests
from django.urls import re_path

from relay.views import RelayView

app_name = "seawall_relay"

# Under ATOMIC_REQUESTS, a write would stay uncommitted, and so unsent, while its caller waits for the
# response.
_view = non_atomic_requests(RelayView.as_view())

# Not the `path` converter, which stops at an encoded line break.
urlpatterns = [re_path(r"^(?P<upstream>[^/]+)(?P<path>[\s\S]*)\Z", _view, name="relay")]
