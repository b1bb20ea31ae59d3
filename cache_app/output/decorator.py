"""`@output_cache`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypedDict, Unpack, overload

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponseBase

from cache_app.config import OutputPolicy, config
from cache_app.output.audience import Scope
from cache_app.output.cached_request import CachedRequest, CachedView, Tagger
from cache_app.output.history import ViewHistory
from seawall.config.validation import validate
from seawall.config.values import DurationLike
from seawall.http.layers import Depth, Layer, Proceed, ViewCall, ViewT


class PolicyOptions(TypedDict, total=False):
    ttl: DurationLike
    stale_if_error: DurationLike
    stale_while_revalidate: DurationLike
    vary_by_query: Iterable[str] | None
    vary_by_header: Iterable[str]
    tags: Iterable[str] | Tagger
    statuses: Iterable[int]
    per_user: bool
    scope: Scope | None
    public: bool
    cache_control: str | None
    max_size: int | str


class OutputCache(Layer):
    depth = Depth.CACHE
    decorator = "output_cache"
    is_used = False  # By any view of this site.

    def __init__(self, named: str | None, options: dict[str, Any]) -> None:
        OutputCache.is_used = True
        self._named = named
        self._tagger: Tagger | None = options.pop("tags") if callable(options.get("tags")) else None
        self._scope: Scope | None = options.pop("scope", None)
        if not (self._scope is None or callable(self._scope)):
            raise TypeError("The `scope` of @output_cache is a function of the request.")
        self._history = ViewHistory()
        for name in ("vary_by_query", "vary_by_header", "tags"):
            if isinstance(options.get(name), str):
                options[name] = [options[name]]
        self._own = validate(OutputPolicy, options, source="the options of @output_cache")

    @property
    def policy(self) -> OutputPolicy:
        if self._named is None:
            return self._own
        policies = config().cache.output.policies
        if self._named not in policies:
            known = ", ".join(sorted(policies)) or "none"
            raise ImproperlyConfigured(f"cache.output.policies has no {self._named!r}; it has {known}.")
        changes = {name: getattr(self._own, name) for name in self._own.model_fields_set}
        return policies[self._named].model_copy(update=changes)

    def run(self, call: ViewCall, proceed: Proceed) -> HttpResponseBase:
        if call.request.method not in ("GET", "HEAD"):
            return proceed()
        view = CachedView(self.policy_for(call.view), self._tagger, self._scope, self._history)
        return CachedRequest(call, partial(call.compute, proceed), view).answer()

    def policy_for(self, view: Any) -> OutputPolicy:
        policy = self.policy
        if policy.public and (guard := guard_of(view)):
            raise ImproperlyConfigured(
                f"{type(view).__name__} cannot be cached with public=True: "
                f"hits in front of Django would skip its {guard}."
            )
        return policy


def guard_of(view: Any) -> str | None:
    """The name of a mixin, permission or throttle of a class view that may refuse an anonymous request."""
    from django.contrib.auth.mixins import AccessMixin  # These two need the apps to be loaded.
    from rest_framework import permissions

    if isinstance(view, AccessMixin):
        return "access mixin"
    if not hasattr(view, "get_permissions"):
        return None
    open_to_readers = (
        permissions.AllowAny,
        permissions.IsAuthenticatedOrReadOnly,
        permissions.DjangoModelPermissionsOrAnonReadOnly,
    )
    guards = [it for it in view.get_permissions() if type(it) not in open_to_readers] + view.get_throttles()
    return type(guards[0]).__name__ if guards else None


@overload
def output_cache(policy: str | None = None, **options: Unpack[PolicyOptions]) -> Callable[[ViewT], ViewT]: ...
@overload
def output_cache(policy: ViewT) -> ViewT: ...
def output_cache(policy: Any = None, **options: Any) -> Any:
    """Cache a view's responses, by the named policy of the configuration or by the options given here."""
    if callable(policy):
        return OutputCache(None, options)(policy)
    if policy is not None and not isinstance(policy, str):
        raise TypeError(
            f"The first argument of @output_cache is a policy's name. Did you mean ttl={policy!r}?"
        )
    return OutputCache(policy, options)
