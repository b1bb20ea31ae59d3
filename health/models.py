from seawall.models import Presence


class HealthCheck(Presence):
    """A proxy model that gives the health checks a page in the admin. Their results are never stored."""

    class Meta:
        proxy = True
        default_permissions = ["view"]
