"""Calls in the project's source that go round Seawall. The code is parsed, never run."""

import ast
import os
import sysconfig
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.urls import get_resolver

from inbound.audit.findings import Finding, Kind

EXEMPTION = "seawall: ignore"

_OURS = ("cache_app", "dashboard", "health", "inbound", "jobs", "outbound", "project", "relay", "seawall")
_SKIPPED_FOLDERS = frozenset({"migrations", "node_modules", "site-packages", "tests"})
_VERBS = ("delete", "get", "head", "options", "patch", "post", "put", "request")
_UNPROTECTED = {
    *(f"{module}.{verb}" for module in ("requests", "requests.api") for verb in _VERBS),
    *(f"{module}.{name}" for module in ("requests", "requests.sessions") for name in ("Session", "session")),
}
_CACHE_PAGE = "django.views.decorators.cache.cache_page"
_CACHE_ADVICE = "can give one user's page to another; use @output_cache"


def own_code() -> list[Path]:
    """The folders of the apps and the URLs that are neither installed libraries nor Seawall."""
    found = [Path(app.path) for app in apps.get_app_configs()]
    urls = get_resolver().urlconf_module if getattr(settings, "ROOT_URLCONF", None) else None
    if file := getattr(urls, "__file__", None):
        found.append(Path(file).parent)
    seawall = Path(__file__).resolve().parents[2]
    others = [Path(sysconfig.get_path(name)).resolve() for name in ("purelib", "platlib")]
    others += [seawall / name for name in _OURS]
    resolved = dict.fromkeys(path.resolve() for path in found)
    return [path for path in resolved if not any(map(path.is_relative_to, others))]


def unprotected(roots: Sequence[Path]) -> Iterator[Finding]:
    if "django.middleware.cache.UpdateCacheMiddleware" in settings.MIDDLEWARE:
        yield Finding(Kind.CACHE_PAGE, "MIDDLEWARE", f"Django's cache middleware {_CACHE_ADVICE}")
    for file in sorted({file for root in roots for file in _python_files(root)}):
        yield from _in_file(file, os.path.relpath(file))


def _python_files(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
    for folder, children, names in os.walk(root):
        children[:] = [it for it in children if it not in _SKIPPED_FOLDERS and not it.startswith(".")]
        wanted = (name for name in names if name.endswith(".py") and not name.startswith(("test_", "tests.")))
        yield from (Path(folder, name) for name in wanted)


def _in_file(file: Path, shown: str) -> Iterator[Finding]:
    try:
        with tokenize.open(file) as stream:
            text = stream.read()
        tree = ast.parse(text)
    except (OSError, SyntaxError, ValueError, RecursionError) as error:
        yield Finding(Kind.UNREADABLE, shown, f"was not audited: {error}")
        return
    imported, lines = dict(_imports(tree)), text.split("\n")
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda node: node.lineno):
        name, where = _full_name(call.func, imported), f"{shown}:{call.lineno}"
        if any(EXEMPTION in line.lower() for line in lines[call.lineno - 1 : call.end_lineno]):
            continue
        if name == _CACHE_PAGE:
            yield Finding(Kind.CACHE_PAGE, where, f"cache_page {_CACHE_ADVICE}")
        elif name in _UNPROTECTED:
            yield Finding(
                Kind.REQUESTS, where, f"{name}() has no deadline or breaker; use outbound.session()"
            )


def _imports(tree: ast.AST) -> Iterator[tuple[str, str]]:
    """Each imported name, and what it stands for."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ((alias.asname or alias.name, f"{node.module}.{alias.name}") for alias in node.names)


def _full_name(node: ast.expr, imported: dict[str, str]) -> str | None:
    if isinstance(node, ast.Attribute):
        start = _full_name(node.value, imported)
        return start and f"{start}.{node.attr}"
    return imported.get(node.id) if isinstance(node, ast.Name) else None
