from django.urls import re_path

from relay.webhooks.receiving.views import receive

app_name = "seawall_webhooks"

# With or without a last slash, because a provider follows no redirect.
urlpatterns = [re_path(r"^(?P<name>[\w-]+)/?\Z", receive, name="receive")]
