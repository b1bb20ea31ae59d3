"""A request whose reads are watched behaves as any other does."""

import copy
import dataclasses
import json
import pickle
import threading
from collections import OrderedDict
from importlib import import_module

import pytest
from django.http import HttpResponse, QueryDict
from django.http.request import HttpHeaders
from django.test import AsyncRequestFactory, RequestFactory
from django.utils.datastructures import MultiValueDict
from django.utils.functional import SimpleLazyObject

from cache_app.middleware import OutputCacheMiddleware
from cache_app.output.decorator import OutputCache
from seawall.http.callers import context_of
from seawall.http.watcher import Watcher


@dataclasses.dataclass
class Holder:
    value: object


class OwnQuery(QueryDict):
    def first(self, key):
        return self.getlist(key)[0]


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def replacing(name, make, read):
    """Middleware replaces a part of the request, and then a cached view reads it."""

    def use(request):
        setattr(request, name, make(request))
        if hasattr(request, "_seawall_watcher"):
            Watcher.of(request)
        return read(getattr(request, name))

    return use


USES = {
    "dict": lambda it: [dict(it.GET), {**it.GET}, (lambda **given: given)(**it.GET), {"z": 1} | it.GET],
    "or": lambda it: [it.GET | {"z": 1}, it.COOKIES | {"z": 1}],
    "by-key": lambda it: [dict(it.GET), {key: it.GET[key] for key in list(it.GET.keys())}, it.GET.dict()],
    "ordered": lambda it: [OrderedDict(it.GET) for _ in range(2)],
    "keys": lambda it: [it.GET.keys() - {"a"}, repr(it.GET.keys()), list(reversed(it.GET.keys()))],
    "json": lambda it: json.dumps([it.GET, it.COOKIES]),
    "copies": lambda it: [(repr(q), dict(q)) for q in (it.GET.copy(), copy.copy(it.GET), pickled(it.GET))],
    "mutability": lambda it: [pickled(it.GET)._mutable, pickled(it.GET.copy())._mutable],
    "attributes": lambda it: [hasattr(p, n) for p in (it.GET, it.COOKIES) for n in ("note", "original")],
    "asdict": lambda it: dataclasses.asdict(Holder(it.COOKIES)),
    "no-name": lambda it: it.META.get(None),
    "headers": lambda it: [dict(pickled(it.headers)), dict(type(it.headers)({"HTTP_A": "1"}))],
    "new-session": lambda it: [(new := type(it.session)()).session_key, new.get("a")],
    "copied-session": lambda it: [dict(f(it.session).items()) for f in (pickled, copy.copy, copy.deepcopy)],
    "lazy-session": replacing("session", lambda it: SimpleLazyObject(type(it.session)), lambda s: s.get("a")),
    "own-headers": replacing("headers", lambda it: HttpHeaders({"HTTP_A": "1"}), dict),
    "dict-headers": replacing("headers", lambda it: {"A": "1"}, dict),
    "own-query": replacing("GET", lambda it: OwnQuery("a=1&a=2"), lambda query: query.first("a")),
    "multi-query": replacing("GET", lambda it: MultiValueDict({"a": [1, 2]}), lambda q: q.getlist("a")),
}


def some_request(factory=RequestFactory, *, watched=True):
    request = factory().get("/?a=1&a=2&b=3", headers={"Cookie": "c=4"})
    if watched:
        Watcher.of(request).is_complete = True
    request.session = import_module("django.contrib.sessions.backends.signed_cookies").SessionStore()
    request.session["a"] = 5
    return request


@pytest.mark.parametrize("factory", [RequestFactory, AsyncRequestFactory])
@pytest.mark.parametrize("use", USES)
def test_watching_changes_no_result(use, factory):
    assert USES[use](some_request(factory)) == USES[use](some_request(factory, watched=False))


@pytest.mark.parametrize("use", ["dict", "copies", "own-query", "multi-query"])
def test_a_query_that_is_copied_or_replaced_counts_as_a_whole(use):
    USES[use](request := some_request())
    assert "query:" in Watcher.of(request).inputs


@pytest.mark.parametrize("read", [lambda it: it.scope["headers"], lambda it: list(it.META.items())])
def test_middleware_that_goes_through_all_headers_may_have_read_any_cookie(read):
    read(request := some_request(AsyncRequestFactory))
    assert "cookie:c" in context_of(Watcher.of(request)).inputs


def test_looking_for_one_key_among_the_keys_reads_only_that_one():
    request = some_request()
    assert "HTTP_X_A" not in request.META.keys()  # noqa: SIM118
    assert Watcher.of(request).inputs.keys() & {"*", "HTTP_X_A"} == {"HTTP_X_A"}


def test_a_read_counts_while_another_thread_is_not_recorded():
    watcher = Watcher.of(request := some_request())
    reader = threading.Thread(target=lambda: request.META.get("HTTP_X_TENANT"))
    with watcher.recording() as read:
        watcher.aside(lambda: (reader.start(), reader.join(), request.COOKIES.get("c")))
    assert "HTTP_X_TENANT" in read
    assert "cookie:c" not in read


@pytest.mark.parametrize("is_used", [False, True])
def test_a_site_without_cached_views_does_not_watch_its_requests(rf, monkeypatch, is_used):
    monkeypatch.setattr(OutputCache, "is_used", is_used)
    request = rf.get("/")
    OutputCacheMiddleware(lambda request: HttpResponse())(request)
    assert (type(request.META) is not dict) == is_used
