"""The `SEAWALL` setting, validated once into typed objects.

An app adds its own tables in its `config` module, with a subclass of `Config` that it passes to `extend`.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar, cast

from django.conf import settings

from seawall.config.schema import Config
from seawall.config.validation import validate
from seawall.processes.state import per_process

__all__ = ["Config", "config", "extend", "parse", "schema"]

Extension = TypeVar("Extension", bound=Config)

# Each of these tables is ignored if its app is not loaded, so that a site may leave that app out.
_APP_TABLES = frozenset({"cache", "jobs", "outbound", "upstreams"})

_extensions: list[type[Config]] = [Config]


def schema() -> type[Config]:
    return _combined(tuple(_extensions))


@cache
def _combined(extensions: tuple[type[Config], ...]) -> type[Config]:
    leaves = (each for each in extensions if not set(each.__subclasses__()) & set(extensions))
    return type("Config", tuple(leaves), {"__module__": __name__})


def parse(values: Any, source: str) -> Config:
    if isinstance(values, Mapping):
        ignored = _APP_TABLES - schema().model_fields.keys()
        values = {name: table for name, table in values.items() if name not in ignored}
    return validate(schema(), values, source)


@per_process
def config() -> Config:
    return parse(getattr(settings, "SEAWALL", {}), "the SEAWALL setting")


def extend(extension: type[Extension]) -> per_process[Extension]:
    """Add the subclass's tables to the configuration. Returns `config`, typed to have them."""
    _extensions.append(extension)
    config.reset()
    return cast(per_process[Extension], config)
