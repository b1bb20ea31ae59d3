"""One request to a token endpoint, and what its answer means."""

import json
import re
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote_plus

from requests import PreparedRequest, RequestException, Response

from outbound import causes
from outbound.config import OAuth2Config, Policy, TLSConfig
from outbound.errors import TokenThrottled, TokenUnavailable, UpstreamError
from outbound.pipeline.call import Call, Options
from outbound.pipeline.progress import Progress
from outbound.pipeline.retry_policy import MAX_RETRY_AFTER, is_failure, is_transient, retry_after
from outbound.stages.timeouts import attempt_timeout
from outbound.upstream.client import Client
from outbound.upstream.origins import origin_of
from outbound.wire.attempt import attempt
from seawall.cancellation.io_modes import SYNC
from seawall.config.values import revealed

DEFAULT_LIFETIME = 3600.0  # For a token that comes without `expires_in`.
FETCH_TIMEOUT = 10.0
MAX_RESPONSE_SIZE = 1024**2

_USABLE_TOKEN = re.compile(r"[\x21-\x7e]{1,16384}")
# The codes of section 5.2. Any other text in an error response may repeat the credentials.
_ERROR_CODE = re.compile(r"invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type")


@dataclass(frozen=True)
class Grant:
    value: str = field(repr=False)
    lifetime: float


class Endpoint:
    def __init__(self, client: Client) -> None:
        assert client.upstream is not None
        assert client.upstream.oauth2 is not None
        assert client.addresses is not None
        self._name, self._settings = client.name, client.upstream.oauth2
        # The upstream's CA and client certificate are for its own addresses alone.
        is_at_home = client.addresses.first_for(origin_of(self._settings.token_url)) is not None
        tls = self._settings.tls or (client.policy.tls if is_at_home else TLSConfig())
        policy = Policy(tls=tls, attempt_timeout=FETCH_TIMEOUT, max_response_size=MAX_RESPONSE_SIZE)
        self._client = Client(f"{client.name} (oauth2)", policy, f"{client.table}.oauth2")

    @property
    def identity(self) -> str:
        """It is equal wherever the same token would be asked for. It contains the client's secret."""
        settings = self._settings
        parts = settings.token_url, settings.client_id, settings.client_secret, _form(settings)
        return json.dumps(parts, sort_keys=True, default=revealed)

    def fetch(self) -> Grant:
        """Raises `TokenUnavailable`."""
        request, client, started = _request(self._settings), self._client, time.monotonic()
        origin = origin_of(str(request.url))
        call = Call(request, client, client.policy, Options(), SYNC, origin, Progress(started), None, None)
        try:
            response = SYNC.run(attempt_timeout(call, attempt))
        except RequestException as error:
            cause = error.cause if isinstance(error, UpstreamError) else "other"
            hint = f" (see {client.table}.tls)" if cause.startswith("tls_") else ""
            message = self._message(causes.describe(cause) + hint)
            raise TokenUnavailable(message, transient=is_transient(error)) from None
        answer, status = _fields(response), response.status_code
        code = _ERROR_CODE.fullmatch(str(answer.get("error")))
        reason = f", {code[0]}" if code else ""
        if not 200 <= status < 300:
            message = self._message(f"status {status}{reason}")
            if asked := retry_after(response):
                raise TokenThrottled(message, retry_after=min(asked, MAX_RETRY_AFTER))
            raise TokenUnavailable(message, transient=is_failure(status))
        value = answer.get("access_token")
        if not (isinstance(value, str) and _USABLE_TOKEN.fullmatch(value)):
            raise TokenUnavailable(self._message(f"the response has no usable access_token{reason}"))
        return Grant(value, _lifetime(answer.get("expires_in")))

    def _message(self, problem: str) -> str:
        return f"No token for {self._name} came from {self._client.table}.token_url: {problem}."


def _form(settings: OAuth2Config) -> dict[str, str]:
    form = {"grant_type": "client_credentials"} | ({"scope": settings.scope} if settings.scope else {})
    return form | {name: revealed(value) for name, value in settings.params.items()}


def _request(settings: OAuth2Config) -> PreparedRequest:
    form, auth = _form(settings), None
    id, secret = revealed(settings.client_id), revealed(settings.client_secret)
    if settings.auth_method == "basic":
        auth = quote_plus(id), quote_plus(secret)  # Section 2.3.1 has them encoded first.
    else:
        form |= {"client_id": id, "client_secret": secret}
    request = PreparedRequest()
    request.prepare("POST", settings.token_url, {"Accept": "application/json"}, data=form, auth=auth)
    return request


def _fields(response: Response) -> dict[str, Any]:
    """Some servers answer with a form, and not all of those say so in `Content-Type`."""
    try:
        found = response.json()
    except (ValueError, RecursionError):
        # A "+" is kept, because a token has no spaces and some servers do not escape it.
        return dict(parse_qsl(response.content.decode("latin-1").strip().replace("+", "%2B")))
    return found if isinstance(found, dict) else {}


def _lifetime(expires_in: Any) -> float:
    try:
        seconds = float(expires_in)  # Some servers send it as text.
    except (TypeError, ValueError, OverflowError):
        return DEFAULT_LIFETIME
    return seconds if seconds > 0 else DEFAULT_LIFETIME
