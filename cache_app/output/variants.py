"""Which of the requests that share a key a page answers. That is known only once its view has run."""

from typing import Any

from django.http import HttpResponse

from cache_app.output.pages import Page, Variant, digest
from seawall.http.callers import Context, is_request_id
from seawall.http.watcher import ATTRIBUTE, OPAQUE, QUERY, Inputs, Watcher

# Middleware names these in `Vary` on most sites. The key has the language, and the encoding comes later.
_COVERED = frozenset({"HTTP_ACCEPT_LANGUAGE", "HTTP_ACCEPT_ENCODING"})


def inputs_of(read: Inputs, incidental: Inputs, *, whole_query: bool) -> Inputs:
    """The inputs of a page whose view has made these reads."""
    in_key = (QUERY,) if whole_query else ()
    inputs = {name: it for name, it in read.items() if not (is_request_id(name) or name.startswith(in_key))}
    # An attribute that cannot be compared may have been made from anything that middleware has read.
    return incidental | inputs if [OPAQUE] in inputs.values() else inputs


def with_sources(inputs: Inputs, incidental: Inputs) -> Inputs:
    """For a cache that sees only the request: replace attributes by all that they may have been made from."""
    others = {name: value for name, value in inputs.items() if not name.startswith(ATTRIBUTE)}
    is_any_set = any(value is not None for name, value in inputs.items() if name not in others)
    return incidental | others if is_any_set else others


def variant_of(inputs: Inputs, incidental: Inputs) -> Variant:
    names = tuple(sorted(inputs))
    return Variant(names, digest([inputs[name] for name in names]), _headers_among(incidental))


def mismatch(page: Page, watcher: Watcher, context: Context, varies_by: frozenset[str] | None) -> Any:
    """None if the page answers this request. Otherwise, what sets the request apart."""
    made = page.variant
    if not (made.inputs or made.headers or context.incidental):
        return None
    values = digest([watcher.value_of(name) for name in made.inputs])
    own = _headers_among({name: watcher.value_of(name) for name in context.incidental if name[:5] == "HTTP_"})
    # Middleware may read a header to log it, or to choose the page. Only its `Vary` tells which.
    names = sorted(own.keys() | made.headers.keys() if varies_by is None else varies_by)
    if values == made.values and all(own.get(name) == made.headers.get(name) for name in names):
        return None
    return [made.inputs, values, [[name, own[name]] for name in names if name in own]]


def shows_request_id(response: HttpResponse, read: Inputs) -> bool:
    """A view may read the id to log it. It is the caller's own only if the response has it."""
    ids = [_text_in(value).encode() for name, value in read.items() if is_request_id(name)]
    return any(it and (it in response.content or it in response.serialize_headers()) for it in ids)


def _text_in(value: object) -> str:
    while isinstance(value, list) and value:
        value = value[-1]
    return value if isinstance(value, str) else ""


def _headers_among(incidental: Inputs) -> dict[str, str]:
    wanted = (name for name in incidental if name.startswith("HTTP_") and name not in _COVERED)
    return {name: digest(incidental[name]) for name in wanted if incidental[name] is not None}
