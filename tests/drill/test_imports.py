"""The samples must be what they claim to be."""

import ast
import sys
from importlib import import_module

import pytest

from tests.support.servers import CHECKOUT

APPS = {"relay", "cache_app", "health", "inbound", "jobs", "outbound", "seawall"}
LIBRARIES = {"celery", "django", "health_check", "redis", "requests", "rest_framework", "urllib3"}


def imports(folder):
    """Pairs of a module and a name that is taken from it."""
    for file in (CHECKOUT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((alias.name, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((node.module, alias.name) for alias in node.names)


def packages(folder):
    return {module.partition(".")[0] for module, _ in imports(folder)} - sys.stdlib_module_names


@pytest.mark.parametrize("folder", ["project/shop", "project/drill/protected"])
def test_the_samples_use_only_the_public_api(folder):
    used = [(module, name) for module, name in imports(folder) if module.partition(".")[0] in APPS]
    assert used
    for module, name in set(used) - {("jobs.models", "Job")}:  # The manual names this one by its module.
        assert module in APPS
        assert name in import_module(module).__all__


@pytest.mark.parametrize("folder", ["project/drill/usual", "project/drill/common"])
def test_the_usual_side_has_nothing_of_seawalls(folder):
    assert packages(folder) - LIBRARIES == {"project"}


def test_the_drill_needs_no_development_dependency():
    assert packages("project/drill") - LIBRARIES - APPS == {"project"}
