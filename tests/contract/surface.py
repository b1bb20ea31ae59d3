"""What the manual lets programs rely on: names, signatures, settings, routes and commands, one to a line.

`python -m tests.contract.surface` rewrites surface.txt.
"""

import argparse
import importlib
import inspect
import os
import pkgutil
import re
import typing
from contextlib import suppress
from pathlib import Path

import django
import pydantic

from seawall.packages import NAMES as PACKAGES
from tests.support.docs import FILES

PINNED = Path(__file__).with_name("surface.txt")
MODULES = [
    "cache_app",
    "health",
    "inbound",
    "jobs",
    "jobs.celery",
    "jobs.control",
    "jobs.schedules.operations",
    "jobs.testing",
    "outbound",
    "outbound.testing",
    "relay",
    "seawall",
    "seawall.cancellation",
    "seawall.lifecycle",
    "seawall.panels",
    "seawall.testing",
]
# Its other members are the pipeline's own, though the manual uses their names for other things.
ONLY = {"outbound.Call": {"request", "attempt", "at_home"}}
# The code on each page for users, in blocks and in backticks, and the words in it.
CODE = [
    " ".join(re.findall(r"```.*?```|`[^`]+`", file.read_text(), re.DOTALL))
    for file in FILES
    if file.parent.name != "design" and file.name != "contributing.md"
]
WORDS_BY_PAGE = [
    set(re.findall(r"\w+", f"{code} {code.replace('-', '_').replace('__', ' ')}")) for code in CODE
]
WORDS = set().union(*WORDS_BY_PAGE)


def _signature(function):
    def bare(parameter):
        plain = isinstance(parameter.default, str | int | float | tuple | None)
        default = parameter.default if plain or parameter.default is parameter.empty else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    return str(inspect.Signature(map(bare, inspect.signature(function).parameters.values())))


def _line(name, value):
    return name + (_signature(value) if inspect.isfunction(value) else "")


def _is_shown(name, value, words):
    """The manual describes an async twin, such as `aget`, by its leading `a`."""
    return name in words or (inspect.iscoroutinefunction(value) and name.removeprefix("a") in words)


def _members(name, kind, exported):
    """A member counts on the pages that name its class. What it inherits is listed under that base."""
    words = set().union(*(page for page in WORDS_BY_PAGE if name.rpartition(".")[2] in page)) or WORDS
    words = ONLY.get(name, words)
    for base in kind.__mro__:
        if base is not kind and base in exported:
            return
        if base.__module__.partition(".")[0] in PACKAGES:
            for member in {*vars(base), *inspect.get_annotations(base)}:
                value = vars(base).get(member)
                if not member.startswith("_") and _is_shown(member, value, words):
                    yield _line(f"{name}.{member}", value)


def names():
    exports = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
    }
    for name, value in exports.items():
        if _is_shown(name.rpartition(".")[2], value, WORDS):
            yield _line(name, value)
        if not inspect.ismodule(value):
            yield from _members(name, value if inspect.isclass(value) else type(value), exports.values())


def dotted_paths():
    """The classes and functions that the manual gives by their whole path, as it does a middleware."""
    apps = "|".join(set(PACKAGES) - {"project"})  # Importing `project.asgi` would set up a server.
    for path in set(re.findall(rf"(?<![\w./])(?:{apps})(?:[.:]\w+)+", " ".join(CODE))):
        with suppress(ImportError, AttributeError, ValueError):  # Settings and events look like paths.
            value = pkgutil.resolve_name(path)
            if inspect.isclass(value) or inspect.isfunction(value):
                yield _line(path, value)


def settings(annotation, key=""):
    if inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        for name, field in annotation.model_fields.items():
            yield f"setting {key}{name}"
            yield from settings(field.annotation, f"{key}{name}.")
    for inner in typing.get_args(annotation):
        yield from settings(inner, key + "*." * (typing.get_origin(annotation) is dict))


def routes(patterns, prefix="/"):
    for each in patterns:
        if not hasattr(each, "url_patterns"):
            yield f"route {prefix}{each.pattern}"
        elif each.app_name != "admin":
            yield from routes(each.url_patterns, f"{prefix}{each.pattern}")


def flags(name, parser, inherited):
    own = {flag for action in parser._actions for flag in action.option_strings} - inherited
    yield f"command {name}"
    # The manual lists filters and options once, as they are spelled in Python and the API.
    yield from (f"command {name} {flag}" for flag in own if flag.lstrip("-").replace("-", "_") in WORDS)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for verb, inner in action.choices.items():
                yield from flags(f"{name} {verb}", inner, inherited)


def commands():
    from django.core.management import BaseCommand, get_commands, load_command_class

    stock = {
        flag for action in BaseCommand().create_parser("", "")._actions for flag in action.option_strings
    }
    for name, app in get_commands().items():
        if app in PACKAGES:
            yield from flags(name, load_command_class(app, name).create_parser("seawall", name), stock)


def surface():
    from project.urls import urlpatterns
    from seawall.config import schema

    return sorted({*names(), *dotted_paths(), *settings(schema()), *routes(urlpatterns), *commands()})


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
