"""Tells Seawall's packages from a site's own, which may have the same names."""

import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django.apps import apps
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

NAMES = ("cache_app", "dashboard", "health", "inbound", "jobs", "outbound", "project", "relay", "seawall")
FOLDER = Path(__file__).resolve().parents[1]  # It holds them all.


def is_our_label(app_label: str) -> bool:
    return app_label.partition("_")[0] == "seawall"


def is_installed(name: str) -> bool:
    """Whether Seawall's app of that name is installed. Django's `is_installed` goes by the name alone."""
    return any(app.name == name and is_our_label(app.label) for app in apps.get_app_configs())


def hidden_by(name: str) -> Path | None:
    """The site's own module, if `import name` finds that in place of Seawall's package."""
    return next(_foreign(find_spec(name)), None)


def _hides(name: str) -> Path | None:
    """A module of the site's own with that name, wherever it is on the path."""
    return next((place for spec in _candidates(name) for place in _foreign(spec)), None)


def cannot_start(name: str, reason: str) -> ImproperlyConfigured:
    """The error for an app that fails before checks can run. The site may have meant an app of its own."""
    if theirs := _hides(name):
        reason += (
            f" If you meant {theirs}, Seawall's package `{name}` hides it. "
            "Rename yours, or move it into a package."
        )
    return ImproperlyConfigured(reason)


def names_do_not_clash(**_: Any) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    for name in NAMES:
        if theirs := hidden_by(name):
            message = f"{theirs} hides Seawall's package `{name}`, so this site cannot use Seawall's."
            hint = (
                "Rename yours, or move it into a package. If you do not need Seawall's, silence this check."
            )
            found.append(checks.Warning(message, hint=hint, id="seawall.W003"))
        elif theirs := _hides(name):
            message = f"Seawall's package `{name}` hides {theirs}, so `import {name}` does not find yours."
            hint = "Rename yours, or move it into a package."
            found.append(checks.Warning(message, hint=hint, id="seawall.W004"))
    return found


def _candidates(name: str) -> Iterator[ModuleSpec | None]:
    """Every module of that name, where an import would stop at the first."""
    for folder in sys.path:
        yield PathFinder.find_spec(name, [folder])
    for finder in sys.meta_path:  # An editable install may add a finder, and no folder.
        yield finder.find_spec(name, None) if hasattr(finder, "find_spec") else None


def _foreign(spec: ModuleSpec | None) -> Iterator[Path]:
    """Where the module is, unless it is part of this copy of Seawall or another."""
    if spec is None:
        return
    for place in map(Path, spec.submodule_search_locations or filter(None, [spec.origin])):
        # Python takes any folder for a package. Without `__init__.py`, only one that is a Django app counts.
        is_code = spec.origin or any((place / file).exists() for file in ("apps.py", "models.py"))
        is_ours = (place / "apps.py").exists() and (place.parent / "seawall" / "apps.py").exists()
        if is_code and not is_ours:
            yield place
