"""The `SEAWALL` setting, validated once into typed objects."""

from django.conf import settings

from seawall.config.schema import Config
from seawall.config.validation import validate
from seawall.processes.state import per_process

__all__ = ["Config", "config"]


@per_process
def config() -> Config:
    return validate(Config, getattr(settings, "SEAWALL", {}), source="the SEAWALL setting")
