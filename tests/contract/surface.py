"""What programs are written against: names, signatures, settings, routes and commands, one to a line.

`python -m tests.contract.surface` rewrites surface.txt.
"""

import argparse
import importlib
import inspect
import os
import typing
from pathlib import Path

import django
import pydantic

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
ONLY = {"outbound.Call": ["request", "attempt", "at_home"]}  # The rest is the pipeline's own.
PACKAGES = ("cache_app", "dashboard", "health", "inbound", "jobs", "outbound", "project", "relay", "seawall")


def _signature(function):
    def bare(parameter):
        plain = isinstance(parameter.default, str | int | float | tuple | None)
        default = parameter.default if plain or parameter.default is parameter.empty else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    return str(inspect.Signature(map(bare, inspect.signature(function).parameters.values())))


def _members(name, kind):
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] in PACKAGES:
            for member in {*vars(base), *inspect.get_annotations(base)}:
                if not member.startswith("_") and member in ONLY.get(name, [member]):
                    value = vars(base).get(member)
                    yield f"{name}.{member}{_signature(value) if inspect.isfunction(value) else ''}"


def names():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            yield name + (_signature(value) if inspect.isfunction(value) else "")
            if not inspect.ismodule(value):
                yield from _members(name, value if inspect.isclass(value) else type(value))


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
    yield from (f"command {name} {flag}" for flag in own)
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
    from seawall.config import Config

    return sorted({*names(), *settings(Config), *routes(urlpatterns), *commands()})


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
