"""One module for each part of the overview. `seawall.panels` has the shapes that they return."""

from importlib import import_module

from django.apps import apps

from seawall import panels

# In their order on the page, with the app that each needs. The relay adds its own at 40.
_PANELS = [
    (10, "requests", "inbound"),
    (20, "upstreams", "outbound"),
    (30, "cache", "cache_app"),
    (50, "queues", "jobs"),
    (60, "schedules", "jobs"),
    (70, "workers", "jobs"),
    (80, "health", "health"),
    (90, "counters", "dashboard"),
]


def register() -> None:
    for place, name, app in _PANELS:
        if apps.is_installed(app):
            panels.register(name, import_module(f"{__name__}.{name}").panel, place=place)
