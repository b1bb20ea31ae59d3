"""Where the site has mounted the relay, and whether its requests may skip Django."""

from collections.abc import Mapping
from typing import NamedTuple

from django.conf import settings
from django.urls import NoReverseMatch, get_script_prefix, reverse

from seawall.processes.state import per_process

MAX_ORIGINS = 100

# A relay request may skip these middleware. They do nothing for it if it has no `Origin` header and they have
# accepted its scheme and host before.
_SKIPPABLE_MIDDLEWARE = frozenset(
    {
        "cache_app.middleware.OutputCacheMiddleware",
        "corsheaders.middleware.CorsMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.clickjacking.XFrameOptionsMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csp.ContentSecurityPolicyMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.middleware.locale.LocaleMiddleware",
        "django.middleware.security.SecurityMiddleware",
        "seawall.problems.ProblemMiddleware",
        "whitenoise.middleware.WhiteNoiseMiddleware",
    }
)


class Mount(NamedTuple):
    prefix: str  # The path before an upstream's name.
    url: str  # The same, as an absolute URL.
    script_prefix: str  # The path of the site's root.
    is_skippable: bool  # No code of the site's own stands between a request and the relay.


# A mount for each scheme and host with which a request has passed the middleware. Only those skip Django,
# so the host check and the SSL redirect cannot be bypassed.
_mounts: per_process[dict[tuple[str | None, ...], Mount]] = per_process(dict)


def record(scheme: str, sent: Mapping[str, str], mount: Mount) -> None:
    if len(mounts := _mounts()) >= MAX_ORIGINS:
        mounts.clear()
    mounts[origin_of(scheme, sent)] = mount


def find(scheme: str, sent: Mapping[str, str]) -> Mount | None:
    return mounts.get(origin_of(scheme, sent)) if (mounts := _mounts.value) else None


def has_skippable_middleware() -> bool:
    """Return whether relay requests may skip all of the site's middleware.

    With either of two settings, Django's own middleware looks at more than the scheme and the host.
    """
    by_request = settings.DISALLOWED_USER_AGENTS or (
        settings.SECURE_SSL_REDIRECT and settings.SECURE_REDIRECT_EXEMPT
    )
    return not by_request and _SKIPPABLE_MIDDLEWARE.issuperset(settings.MIDDLEWARE)


@per_process
def url_prefix() -> str:
    """Where the project's URLconf has the relay. It is empty if that cannot be told."""
    try:
        url = reverse("seawall_relay:relay", settings.ROOT_URLCONF, kwargs={"upstream": "-", "path": ""})
    except NoReverseMatch:
        return ""
    return "/" + url.removeprefix(get_script_prefix()).removesuffix("-")


def origin_headers() -> tuple[str, ...]:
    """The headers from which Django works out a request's scheme and host."""
    secure = settings.SECURE_PROXY_SSL_HEADER
    proxied = [secure[0].removeprefix("HTTP_").replace("_", "-").lower()] if secure else []
    return "host", "x-forwarded-host", *proxied


def origin_of(scheme: str, sent: Mapping[str, str]) -> tuple[str | None, ...]:
    return scheme, *map(sent.get, origin_headers())
