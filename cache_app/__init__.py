"""The data cache and the output cache."""

from cache_app.data.cache import data_cache
from cache_app.data.decorator import cached
from cache_app.data.entry import Result
from cache_app.data.load_context import Load, current_load
from cache_app.data.model_tags import invalidate_on_change
from cache_app.data.options import Reuse
from cache_app.errors import InvalidKey, LoadFailed, LoadTimeout, RecursiveLoad, Uncacheable
from cache_app.output.base import with_base_policy
from cache_app.output.decorator import output_cache

__all__ = [
    "InvalidKey",
    "Load",
    "LoadFailed",
    "LoadTimeout",
    "RecursiveLoad",
    "Result",
    "Reuse",
    "Uncacheable",
    "cached",
    "current_load",
    "data_cache",
    "invalidate_on_change",
    "output_cache",
    "with_base_policy",
]
