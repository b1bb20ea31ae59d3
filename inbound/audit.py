"""Finds the places where a project goes without Seawall's protection, and which a linter cannot see."""

import sys
import sysconfig
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from django.apps import apps
from django.conf import settings
from django.urls import get_resolver

from inbound.deadlines import Deadline
from seawall import packages
from seawall.config import config
from seawall.http.layers import view_class
from seawall.http.routes import routes


class Kind(StrEnum):
    DEADLINE_OFF = "deadline-off"
    DEADLINE_INHERITED = "deadline-inherited"
    CACHE_MIDDLEWARE = "cache-middleware"


class Finding(NamedTuple):
    kind: Kind
    where: str
    detail: str


def findings(roots: Sequence[Path]) -> Iterator[Finding]:
    """`roots` are the files and folders whose views count. By default they are the project's own."""
    yield from _views_without_deadline(roots or _own_code())
    if "django.middleware.cache.UpdateCacheMiddleware" in settings.MIDDLEWARE:
        detail = "Django's cache middleware can give one user's page to another; use @output_cache"
        yield Finding(Kind.CACHE_MIDDLEWARE, "MIDDLEWARE", detail)


def _own_code() -> list[Path]:
    """The folders of the apps and the URLs that are neither installed libraries nor Seawall."""
    found = [Path(app.path) for app in apps.get_app_configs()]
    urls = get_resolver().urlconf_module if getattr(settings, "ROOT_URLCONF", None) else None
    if file := getattr(urls, "__file__", None):
        found.append(Path(file).parent)
    others = [Path(sysconfig.get_path(name)).resolve() for name in ("purelib", "platlib")]
    others += [packages.FOLDER / name for name in packages.NAMES]
    resolved = dict.fromkeys(path.resolve() for path in found)
    return [path for path in resolved if not any(map(path.is_relative_to, others))]


def _views_without_deadline(roots: Sequence[Path]) -> Iterator[Finding]:
    seen = set()
    for route in routes():
        module = sys.modules.get((view_class(route.callback) or route.callback).__module__)
        file = Path(getattr(module, "__file__", None) or "/").resolve()
        if not any(file.is_relative_to(root) for root in roots):
            continue
        methods: dict[Kind, list[str]] = {}
        for method, layers in route.layers().items():
            own = [layer for layer in layers if isinstance(layer, Deadline)]
            if not own or own[-1].limit is None:
                methods.setdefault(Kind.DEADLINE_OFF if own else Kind.DEADLINE_INHERITED, []).append(method)
        for kind, names in methods.items():
            if (kind, route.name, *names) not in seen:  # A router lists each view again with a format suffix.
                seen.add((kind, route.name, *names))
                which = "" if names == ["*"] else f"{', '.join(names)} "
                default = f"the default {config().server.deadline:g} s"
                state = "no deadline" if kind is Kind.DEADLINE_OFF else default
                yield Finding(kind, route.name, f"{which}{route.pattern} has {state}")
