from django.urls import re_path

from relay.views import view

app_name = "seawall_relay"

# Not the `path` converter, which stops at an encoded line break.
urlpatterns = [re_path(r"^(?P<upstream>[^/]+)(?P<path>[\s\S]*)\Z", view, name="relay")]
