from seawall.models import AuditRecord


class Cache(AuditRecord):
    """A proxy model that gives the cache a page in the admin. It has no rows of its own."""

    class Meta:
        proxy = True
        verbose_name_plural = "cache"
        default_permissions = ["view"]
