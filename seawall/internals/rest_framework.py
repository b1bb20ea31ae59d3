from typing import Any

from django.http import HttpRequest


def django_request(request: Any) -> HttpRequest:
    """The request that DRF's request wraps. Django's own request is returned as it is."""
    return getattr(request, "_request", request)  # type: ignore[no-any-return]
