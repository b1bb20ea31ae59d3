"""Which expired pages one request may be given."""

from collections.abc import Callable
from typing import Any

from cache_app.config import OutputPolicy
from cache_app.data.entry import Result
from cache_app.data.keys import DELETE, Change
from cache_app.data.levels import levels
from cache_app.data.load_context import Load
from cache_app.data.options import Reuse
from cache_app.output.pages import Page, Variant
from seawall import cancellation


class OtherVariant(Exception):
    """The key has the stale page of other requests, which this request's page must not replace."""

    def __init__(self, result: Result[Any]) -> None:
        self.result = result


class StaleRules:
    """The `reuse` function of one `fetch`."""

    def __init__(self, policy: OutputPolicy, matches: Callable[[Page], bool]) -> None:
        self._reuse = Reuse(policy.stale_for, policy.stale_while_revalidate, in_foreground=True)
        self._matches = matches
        self._has_looked = False
        self._variant: Variant | None = None

    def __call__(self, found: Result[Any] | None) -> Reuse:
        # Only the first look compares the request, since a view that fails may have changed it.
        if not self._has_looked:
            self._has_looked = True
            if found is not None and self._matches(found.value):
                self._variant = found.value.variant
            elif found is not None and found.stale:
                raise OtherVariant(found)
        return self._reuse if self.allows(found) else Reuse()

    def refuse_all(self) -> None:
        self._variant = None

    def allows(self, found: Result[Any] | None) -> bool:
        if found is None or found.value.variant != self._variant:
            return False
        # A stale page comes from memory if Redis is down, and then another process may have invalidated it.
        is_confirmed = found.source != "memory" or levels().backplane.redis.client is None
        return is_confirmed and -found.ttl < self._reuse.stale_if_error


def skip_after_object_permissions(view: Any, load: Load) -> None:
    """DRF checks them inside the handler, so they could not be checked for a caller of the stale page."""
    from rest_framework.permissions import BasePermission  # It needs the apps to be loaded.

    check, allows_all = view.check_object_permissions, BasePermission.has_object_permission

    def noted(*args: Any, **kwargs: Any) -> None:
        if any(
            getattr(type(it), "has_object_permission", None) is not allows_all
            for it in view.get_permissions()
        ):
            load.skip_stale()
        check(*args, **kwargs)

    view.check_object_permissions = noted


def drop(load: Load) -> None:
    """Delete the stale page now. `drop_stale()` waits for a commit, which an `Http404` would prevent."""
    if load.stale is not None:
        with cancellation.shield():
            levels().backplane.announce([Change(DELETE, load.key)])
