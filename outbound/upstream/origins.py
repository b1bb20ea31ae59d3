from functools import lru_cache

from requests.exceptions import InvalidURL
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url


def origin_of(url: str) -> str:
    """The scheme, host and port of `url`, as the connection pool will read them."""
    return _origin("/".join(url.split("/", 3)[:3]))


@lru_cache(maxsize=1024)
def _origin(start: str) -> str:
    try:
        parts = parse_url(start)
    except LocationParseError:
        raise InvalidURL("The URL's host or port cannot be read.") from None
    usual = parts.port in (None, 443 if parts.scheme == "https" else 80)
    return f"{parts.scheme}://{parts.host}" + ("" if usual else f":{parts.port}")
