"""The `requests.Session` that the factory hands out."""

import copy
import re
import time
from collections import OrderedDict
from typing import Any, cast
from urllib.parse import urljoin

import requests
from requests.adapters import HTTPAdapter
from requests.auth import AuthBase
from requests.cookies import RequestsCookieJar
from requests.hooks import default_hooks
from requests.models import DEFAULT_REDIRECT_LIMIT
from requests.utils import default_headers

from outbound.clients.adapters import redirected_call
from outbound.pipeline.progress import CrossOriginHooks, Progress
from outbound.upstream.addresses import join
from outbound.upstream.origins import origin_of

# Any other header may be a credential under a name that we do not know.
_HARMLESS = re.compile(r"accept(-.*)?|content-.*|connection|range|transfer-encoding|user-agent")


class _NoKeepingJar(RequestsCookieJar):
    """Keeps no cookie that a response sets, so none passes from one caller to the next."""

    def extract_cookies(self, response: Any, request: Any) -> None:
        pass


class Session(requests.Session):
    __attrs__ = [*requests.Session.__attrs__, "base_url"]

    def __init__(self, base_url: str | None, adapter: HTTPAdapter) -> None:
        # The parent's constructor would build two adapters only for them to be thrown away.
        self.base_url = base_url
        self.adapters = OrderedDict({"https://": adapter, "http://": adapter})
        self.auth = self.cert = None
        self.cookies = _NoKeepingJar()
        self.headers = default_headers()  # type: ignore[assignment]
        self.hooks = default_hooks()
        self.max_redirects = DEFAULT_REDIRECT_LIMIT
        self.params = {}
        self.proxies = {}
        self.stream = False
        self.trust_env = False  # The client reads the proxy and CA variables, once.
        self.verify = True

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        url = request.url.decode() if isinstance(request.url, bytes) else str(request.url)
        if self.base_url is not None:
            url = join(self.base_url, url)
        if (
            self.params
            or self.auth
            or self.trust_env
            or self.hooks.get("response")
            or self.cookies
            or request.cookies
        ):
            request = copy.copy(request)
            request.url = url
            return super().prepare_request(request)
        # With only headers to merge, the parent's general merging is a fifth of a call's whole cost.
        names = {str(name).lower() for name in request.headers}
        kept = [(name, value) for name, value in self.headers.items() if name.lower() not in names]
        headers = {name: value for name, value in [*kept, *request.headers.items()] if value is not None}
        prepared: Any = requests.PreparedRequest()
        prepared.prepare_method(request.method)
        prepared.prepare_url(url, request.params or "")
        prepared.prepare_headers(headers)
        prepared._cookies = RequestsCookieJar()
        prepared.prepare_body(request.data, request.files, request.json)
        prepared.prepare_auth(request.auth, url)
        prepared.prepare_hooks(request.hooks)
        return cast(requests.PreparedRequest, prepared)

    def merge_environment_settings(self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        if self.trust_env or self.proxies:
            return super().merge_environment_settings(url, proxies, stream, verify, cert)
        return {
            "proxies": proxies,
            "stream": self.stream if stream is None else stream,
            "verify": self.verify if verify is None else verify,
            "cert": self.cert if cert is None else cert,
        }

    def send(self, request: requests.PreparedRequest, **kwargs: Any) -> requests.Response:
        progress = redirected_call.get()
        if progress is not None and progress.covers(request):
            return super().send(request, **kwargs)
        progress = Progress(time.monotonic(), hooks=request.hooks)
        token = redirected_call.set(progress)
        try:
            return super().send(request, **kwargs)
        except requests.RequestException as error:  # A redirect to a malformed URL, for one.
            error.may_have_reached = progress.sent  # type: ignore[attr-defined]
            raise
        finally:
            redirected_call.reset(token)

    def get_redirect_target(self, resp: requests.Response) -> str | None:
        """A redirect whose `Location` cannot be read is an answer like any other."""
        try:
            if target := super().get_redirect_target(resp):
                origin_of(urljoin(resp.url, target))
        except ValueError:
            return None
        return target

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        if origin_of(str(prepared_request.url)) != origin_of(response.url):
            _drop_credentials(prepared_request)
        elif isinstance(prepared_request.hooks, CrossOriginHooks):
            _drop_cookies(prepared_request, self.cookies)  # requests adds the Session's again at each hop.


def _drop_credentials(request: requests.PreparedRequest) -> None:
    for name in [name for name in request.headers if not _HARMLESS.fullmatch(name.lower())]:
        del request.headers[name]
    # requests sends a cookie that was given without a domain to every host.
    request.prepare_cookies(RequestsCookieJar())
    # Through its hooks, an auth object would answer the other origin's challenge.
    kept = CrossOriginHooks(
        (event, [hook for hook in hooks if not isinstance(getattr(hook, "__self__", None), AuthBase)])
        for event, hooks in request.hooks.items()
    )
    kept.first = getattr(request.hooks, "first", request.hooks)
    request.hooks = kept


def _drop_cookies(request: Any, unwanted: RequestsCookieJar) -> None:
    for cookie in unwanted:
        request._cookies.clear(cookie.domain, cookie.path, cookie.name)
    request.headers.pop("Cookie", None)
    request.prepare_cookies(request._cookies)
