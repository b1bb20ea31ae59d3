from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from cache_app.output.decorator import OutputCache
from seawall.http.routes import routes

MIDDLEWARE = "cache_app.middleware.OutputCacheMiddleware"


@checks.register(checks.Tags.urls)
def cached_views_are_sound(**_: Any) -> list[checks.CheckMessage]:
    found: list[checks.CheckMessage] = []
    public = False
    for route in routes():
        layers = route.layers()
        for layer in layers.get("GET", layers.get("*", [])):
            if not isinstance(layer, OutputCache):
                continue
            try:
                # A view may choose its permissions from the request. It is then checked on its first request.
                with suppress(AttributeError):
                    public |= layer.policy_for(route.instance()).public
            except ImproperlyConfigured as error:
                hint = "Drop public=True, or fix the policy's name."
                found.append(checks.Error(str(error), hint=hint, obj=route.pattern, id="seawall_cache.E001"))
    middleware = list(settings.MIDDLEWARE)
    if MIDDLEWARE in middleware[1:]:
        message = f"{MIDDLEWARE} must come first, or public hits lose the headers of the middleware above it."
        found.append(checks.Error(message, hint="Move it to the top of MIDDLEWARE.", id="seawall_cache.E002"))
    elif public and MIDDLEWARE not in middleware:
        message = "Views with public=True are cached, but not answered in front of Django."
        hint = f"Put {MIDDLEWARE} first in MIDDLEWARE."
        found.append(checks.Warning(message, hint=hint, id="seawall_cache.W001"))
    return found
