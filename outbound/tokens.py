"""OAuth 2.0 access tokens from the client credentials grant (RFC 6749, section 4.4).

Each process keeps its own token in memory, so that no token is ever stored.
"""

import re
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote_plus

from requests import PreparedRequest, RequestException, Response

from outbound import causes, outcomes
from outbound.call import Call, Options
from outbound.clients import Client
from outbound.errors import TokenUnavailable, UpstreamError
from outbound.origins import origin_of
from outbound.progress import Progress
from outbound.retry_policy import is_failure, is_transient
from outbound.stages.timeouts import attempt_timeout
from outbound.wire.attempt import attempt
from seawall.cancellation.io_modes import SYNC, IOMode
from seawall.config.upstreams import OAuth2Config, Policy
from seawall.config.values import revealed
from seawall.processes.state import per_process, start_thread

DEFAULT_LIFETIME = 3600.0  # For a token that comes without `expires_in`.
RENEW_BEFORE = 60.0
EXPIRY_MARGIN = 5.0
# After a failed fetch, or a new token that was rejected at once, the next fetch waits this long.
FETCH_PAUSE = 1.0
FETCH_TIMEOUT = 10.0
MAX_RESPONSE_SIZE = 1024**2

_USABLE_TOKEN = re.compile(r"[\x21-\x7e]{1,16384}")
# The codes of section 5.2. Any other text in an error response may repeat the credentials.
_ERROR_CODE = re.compile(r"invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type")


@dataclass(frozen=True, eq=False)
class Token:
    value: str = field(repr=False)
    renew_at: float
    expires_at: float


class TokenSource:
    """One fetch serves all who wait. It runs on its own thread, so no caller's deadline can end it."""

    def __init__(self, client: Client) -> None:
        assert client.upstream is not None
        assert client.upstream.oauth2 is not None
        assert client.secrets is not None
        self._name, self._settings, self._secrets = client.name, client.upstream.oauth2, client.secrets
        policy = Policy(
            tls=client.policy.tls, attempt_timeout=FETCH_TIMEOUT, max_response_size=MAX_RESPONSE_SIZE
        )
        self._client = Client(f"{client.name} (oauth2)", policy, f"{client.table}.oauth2")
        self._token: Token | None = None
        self._fetching: Future[Token] | None = None
        self._next_fetch_at = self._rejected_at = -FETCH_PAUSE
        self._lock = threading.Lock()

    async def get(self, io: IOMode) -> Token:
        token, now = self._token, time.monotonic()
        if token and now < token.renew_at:
            return token
        with self._lock:
            if self._token is not token and self._token:  # A fetch has ended in the meantime.
                return self._token
            if (fetching := self._fetching) is None:
                fetching = Future()
                start_thread("oauth2", lambda: self._renew(fetching))
                self._fetching = fetching
        if token and now < token.expires_at:
            return token
        await io.wait(fetching)
        if isinstance(error := fetching.exception(), TokenUnavailable):
            raise TokenUnavailable(*error.args, transient=error.transient)  # Each caller gets its own.
        return fetching.result()

    def reject(self, token: Token) -> None:
        """Stop using a token that the upstream has answered with 401."""
        with self._lock:
            if self._token is token:
                # An upstream that rejects every token must not cause a fetch for each call.
                self._next_fetch_at = max(self._next_fetch_at, self._rejected_at + FETCH_PAUSE)
                self._token, self._rejected_at = None, time.monotonic()

    def _renew(self, fetching: Future[Token]) -> None:
        time.sleep(max(0, self._next_fetch_at - time.monotonic()))
        try:
            token = self._fetch()
        except BaseException as error:
            if isinstance(error, TokenUnavailable):
                outcomes.failed(self._name, error.cause, str(error))
            with self._lock:
                self._fetching, self._next_fetch_at = None, time.monotonic() + FETCH_PAUSE
            fetching.set_exception(error)
        else:
            self._secrets.add_token(token.value)
            with self._lock:
                self._fetching, self._token = None, token
            fetching.set_result(token)

    def _fetch(self) -> Token:
        request, client, started = _request(self._settings), self._client, time.monotonic()
        origin = origin_of(str(request.url))
        call = Call(request, client, client.policy, Options(), SYNC, origin, Progress(started), None, None)
        try:
            response = SYNC.run(attempt_timeout(call, attempt))
        except RequestException as error:
            cause = error.cause if isinstance(error, UpstreamError) else "other"
            raise self._failure(causes.describe(cause), is_transient(error)) from None
        answer = _json_object(response)
        if not 200 <= response.status_code < 300:
            code = _ERROR_CODE.fullmatch(str(answer.get("error")))
            problem = f"status {response.status_code}" + (f", {code[0]}" if code else "")
            raise self._failure(problem, is_failure(response.status_code))
        value = answer.get("access_token")
        if not (isinstance(value, str) and _USABLE_TOKEN.fullmatch(value)):
            raise self._failure("the response has no usable access_token", transient=False)
        lifetime = _lifetime(answer.get("expires_in"))
        ends = started + lifetime
        return Token(value, ends - min(RENEW_BEFORE, lifetime / 2), ends - min(EXPIRY_MARGIN, lifetime / 10))

    def _failure(self, problem: str, transient: bool) -> TokenUnavailable:
        message = f"No token for {self._name} came from {self._client.table}.token_url: {problem}."
        return TokenUnavailable(message, transient=transient)


_sources: per_process[dict[Client, TokenSource]] = per_process(dict)


def token_source(client: Client) -> TokenSource:
    sources = _sources()
    return sources.get(client) or sources.setdefault(client, TokenSource(client))


def _request(settings: OAuth2Config) -> PreparedRequest:
    form = {name: revealed(value) for name, value in settings.params.items()}
    form["grant_type"] = "client_credentials"
    if settings.scope:
        form["scope"] = settings.scope
    id, secret, auth = revealed(settings.client_id), revealed(settings.client_secret), None
    if settings.auth_method == "basic":
        auth = quote_plus(id), quote_plus(secret)  # Section 2.3.1 has them encoded first.
    else:
        form |= {"client_id": id, "client_secret": secret}
    request = PreparedRequest()
    request.prepare("POST", settings.token_url, {"Accept": "application/json"}, data=form, auth=auth)
    return request


def _json_object(response: Response) -> dict[str, Any]:
    try:
        found = response.json()
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _lifetime(expires_in: Any) -> float:
    try:
        seconds = float(expires_in)  # Some servers send it as text.
    except (TypeError, ValueError, OverflowError):
        return DEFAULT_LIFETIME
    return seconds if seconds > 0 else DEFAULT_LIFETIME
