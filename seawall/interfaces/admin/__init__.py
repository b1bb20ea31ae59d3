"""What the apps' admin pages are made of, and the page of audit records."""

from seawall.interfaces.admin import audit
from seawall.interfaces.admin.base import PageAdmin, ReadOnlyAdmin

__all__ = ["PageAdmin", "ReadOnlyAdmin", "audit"]
