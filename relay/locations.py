"""Where the relay is mounted, and which upstream and target a URL that an operator has pasted means."""

from contextlib import suppress
from urllib.parse import urlsplit

from django.conf import settings
from django.urls import NoReverseMatch, get_script_prefix, reverse

from relay import targets
from relay.access import route_names, routes
from relay.errors import Refusal
from seawall.config.values import revealed
from seawall.interfaces.parsing import spelled_as
from seawall.processes.state import per_process


@per_process
def url_prefix() -> str:
    """Where the project's URLconf has the relay. It is empty if that cannot be told."""
    try:
        url = reverse("seawall_relay:relay", settings.ROOT_URLCONF, kwargs={"upstream": "-", "path": ""})
    except NoReverseMatch:
        return ""
    return "/" + url.removeprefix(get_script_prefix()).removesuffix("-")


def called_at(url: str) -> tuple[str, str] | None:
    """The upstream and target of a relay URL, with or without its host, or of the upstream's own URL."""
    url = url.strip().partition("#")[0]
    with suppress(Refusal, ValueError):
        path, _, query = url.partition("?")
        for route in routes():
            base = urlsplit(revealed(route.upstream.url))._replace(query="").geturl().removesuffix("/")
            if f"{path}/".startswith(f"{base}/"):
                return route.name, targets.clean(path.removeprefix(base).encode(), query.encode())
        if url_prefix():
            name, slash, rest = f"/{path}".partition(url_prefix())[2].partition("/")
            if (name := spelled_as(name, route_names())) in route_names():
                return name, targets.clean((slash + rest).encode(), query.encode())
    return None
