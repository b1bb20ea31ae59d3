"""What operators use across the other apps: the admin's home page, `seawall status`, metrics and tokens."""

from dashboard.sites import register

__all__ = ["register"]
