"""One module for each panel of the overview. `seawall.panels` defines the types that they return."""

from importlib import import_module

from seawall import packages, panels

# Each panel's position on the page, its module and the app it needs. The relay registers its own at 40.
_PANELS = [
    (5, "overload", "dashboard"),
    (10, "requests", "inbound"),
    (20, "upstreams", "outbound"),
    (30, "cache", "cache_app"),
    (50, "queues", "jobs"),
    (60, "schedules", "jobs"),
    (70, "workers", "jobs"),
    (80, "health", "health"),
    (85, "configuration", "dashboard"),
    (90, "counters", "dashboard"),
]


def register() -> None:
    for place, name, app in _PANELS:
        if packages.is_installed(app):
            panels.register(name, import_module(f"{__name__}.{name}").panel, place=place)
    if packages.is_installed("outbound"):
        panels.upstream_sections.append(import_module(f"{__name__}.upstreams").upstream_section)
