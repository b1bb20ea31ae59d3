from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from cache_app.middleware import MIDDLEWARE, is_misplaced
from cache_app.output.decorator import OutputCache
from seawall.http.callers import has_own_middleware
from seawall.http.routes import routes


@checks.register(checks.Tags.urls)
def cached_views_are_sound(**_: Any) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    cached = public = False
    for route in routes():
        layers = route.layers()
        for layer in layers.get("GET", layers.get("*", [])):
            if not isinstance(layer, OutputCache):
                continue
            cached = True
            try:
                # A view may choose its permissions from the request. It is then checked on its first request.
                with suppress(AttributeError):
                    public |= layer.policy_for(route.instance()).public
            except ImproperlyConfigured as error:
                hint = "Drop public=True, or fix the policy's name."
                found.append(checks.Error(str(error), hint=hint, obj=route.pattern, id="seawall_cache.E001"))
    if is_misplaced():
        message = f"{MIDDLEWARE} must come first, or it cannot see what the middleware above it does."
        found.append(checks.Error(message, hint="Move it to the top of MIDDLEWARE.", id="seawall_cache.E002"))
    elif MIDDLEWARE not in settings.MIDDLEWARE and (public or (cached and has_own_middleware())):
        message = "Cached views get fewer hits than they could, and none in front of Django."
        hint = f"Put {MIDDLEWARE} first in MIDDLEWARE."
        found.append(checks.Warning(message, hint=hint, id="seawall_cache.W001"))
    return found
