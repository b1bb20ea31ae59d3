"""The request as it is really sent. Secrets go on a copy, so no redirect, error or pickle has them."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from requests import PreparedRequest, Response
from requests.exceptions import InvalidProxyURL
from requests.utils import select_proxy

from outbound.pipeline.call import Call
from outbound.upstream.addresses import map_links
from outbound.wire.headers import Headers
from seawall.telemetry import traces


def real_request(call: Call) -> PreparedRequest:
    client = call.client
    if call.address is None or client.upstream is None or client.addresses is None:
        return call.request
    tracing = traces.headers() if client.upstream.send_request_id else {}
    if not (tracing or client.headers or call.token) and client.addresses.are_plain:
        return call.request
    own = {name.lower(): (name, value) for name, value in call.request.headers.items()}
    for name, value in tracing.items():
        own.setdefault(name.lower(), (name, value))
    for name, value in client.headers.items():  # An SDK insists on a key of its own, which is a placeholder.
        own[name.lower()] = name, value
    if call.token:
        own["authorization"] = "Authorization", f"Bearer {call.token}"
    request = PreparedRequest.__new__(PreparedRequest)
    headers = dict(own.values())  # requests looks a header up only when there is a body.
    vars(request).update(
        vars(call.request), headers=headers if call.request.body is None else Headers.of(headers)
    )
    if not client.addresses.are_plain:
        request.url = client.addresses.real_url(str(request.url), call.address)
    return request


def hide_real_url(call: Call, sent: PreparedRequest, response: Response) -> None:
    """Make the response look like an answer to the request that the caller wrote."""
    response.request, response.url = call.request, str(call.request.url)
    addresses, headers = call.client.addresses, response.headers
    if addresses is None or addresses.are_plain or not call.at_home:
        return
    for name in ("Location", "Content-Location"):
        if name in headers:
            headers[name] = addresses.public_url(headers[name], str(sent.url))
    if "Link" in headers:
        headers["Link"] = map_links(headers["Link"], lambda url: addresses.public_url(url, str(sent.url)))


def certificate(call: Call) -> Any:
    """The upstream's client certificate is shown to the upstream alone."""
    return call.options.cert or (None if call.at_home or call.client.upstream is None else False)


def proxies(call: Call) -> dict[str, str]:
    own = call.options.proxies or {}
    origin = call.address.origin if call.address else call.origin
    if call.policy.public_only:  # A proxy would look the host up and dial it, out of our sight.
        if own and select_proxy(origin, own):
            raise InvalidProxyURL("public_only cannot check the address that a proxy dials. Use no proxy.")
        return {}
    return {**call.client.proxies_for(origin, own.get("no_proxy")), **own}


@contextmanager
def waiting_for_upload(call: Call) -> Iterator[None]:
    """With an idle timeout an upload may take any time: each part of it starts the timeouts again.

    They do not run while the caller is producing a part, or a slow caller could open the circuit.
    """
    limits = (call.total, call.policy.total_timeout), (call.attempt_scope, call.policy.attempt_timeout)
    running = [(scope, limit) for scope, limit in limits if scope and limit and call.options.idle_timeout]
    for scope, _ in running:
        scope.move_deadline(math.inf)
    try:
        yield
    finally:
        for scope, limit in running:
            scope.move_deadline(time.monotonic() + limit)
