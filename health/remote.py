"""Fetches the health status of a running web process."""

from urllib.parse import urlsplit

import requests
from health_check.exceptions import ServiceWarning

from health.results import Status
from seawall.health_checks import CheckFailed


def probe_url(text: str) -> str:
    """Return the URL to fetch, which is the readiness probe if no path is given. Raises `ValueError`."""
    text = text.strip()
    parts = urlsplit(text if "://" in text else f"http://{text}")
    if parts.scheme not in {"http", "https"} or not parts.hostname or parts.port == 0:
        raise ValueError(text)
    return parts._replace(path=parts.path.rstrip("/") or "/health/ready").geturl()


def check(url: str) -> None:
    """Fetch a probe, and raise unless it reports Healthy."""
    with requests.Session() as session:
        session.trust_env = False  # A container's proxy settings are not meant for its own port.
        try:
            with session.get(url, allow_redirects=False, stream=True, timeout=60) as response:
                word = next(response.iter_content(64), b"").decode(errors="replace")
        except requests.RequestException as error:
            raise CheckFailed(f"No answer ({type(error).__name__}).") from error
    if word not in list(Status):
        raise CheckFailed(f"The answer, with status {response.status_code}, is not a probe's.")
    if word != Status.HEALTHY:
        failure = ServiceWarning if word == Status.DEGRADED else CheckFailed
        raise failure("That process's log has the cause.")
