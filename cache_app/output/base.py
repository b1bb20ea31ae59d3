"""The base policy: caching for views that have no `@output_cache` of their own."""

import copy
from collections.abc import Iterable
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.urls import URLResolver

from cache_app.config import OutputPolicy, config
from cache_app.output.decorator import OutputCache, guard_of
from seawall.http.routes import Route


class _BasePolicy(OutputCache):
    def __init__(self, policy: OutputPolicy) -> None:
        super().__init__(None, dict(policy))

    def policy_for(self, view: Any) -> OutputPolicy:
        """The view did not ask for `public` itself, so a permission check turns it off without an error."""
        return self.policy.model_copy(update={"public": False}) if guard_of(view) else self.policy


def with_base_policy(patterns: Iterable[Any]) -> list[Any]:
    """URL patterns whose views are cached by `cache.output.base`, if that is configured."""
    base = config().cache.output.base
    return list(patterns) if base is None else [_covered(pattern, _BasePolicy(base)) for pattern in patterns]


def _covered(pattern: Any, layer: _BasePolicy) -> Any:
    if isinstance(pattern, URLResolver):
        urls = [_covered(it, layer) for it in pattern.url_patterns]
        return URLResolver(pattern.pattern, urls, pattern.default_kwargs, pattern.app_name, pattern.namespace)
    own = Route("", pattern.callback).layers().values()
    if any(isinstance(it, OutputCache) for layers in own for it in layers):
        return pattern
    covered = copy.copy(pattern)
    try:
        covered.callback = layer(pattern.callback)
    except ImproperlyConfigured:  # A DRF view inside other decorators, whose checks a hit would skip.
        return pattern
    return covered
