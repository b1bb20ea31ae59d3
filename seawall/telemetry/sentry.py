"""Keeps Seawall's own polling out of Sentry, which would make each of its queries a root span."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_UNSAMPLED = {"sentry-trace": f"{'5' * 32}-{'5' * 16}-0"}


def _sdk() -> Any:
    sdk = sys.modules.get("sentry_sdk")  # Only a project that has imported it can have turned it on.
    return sdk if hasattr(sdk, "isolation_scope") else None


@contextmanager
def untraced() -> Iterator[None]:
    """Keep the block out of Sentry's traces. Its errors are still reported."""
    if (sdk := _sdk()) is None:
        yield
        return
    with sdk.isolation_scope():
        sdk.continue_trace(_UNSAMPLED)
        yield


def untraced_task(request: dict[str, Any]) -> None:
    """Mark a Celery task as unsampled, through the header from which Sentry continues a trace."""
    if _sdk():
        request["headers"] = {**(request.get("headers") or {}), **_UNSAMPLED}
