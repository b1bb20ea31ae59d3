import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.http import HttpRequest, HttpResponse
from django.urls import include, path, re_path, register_converter, resolve
from django.utils import translation
from hypothesis import given
from hypothesis import strategies as st

from inbound.control import Control
from inbound.server.lanes import Lanes, Ticket
from inbound.server.view_lookup import ViewLookup
from inbound.server.view_runs import ViewRun
from seawall.config.schema import ServerConfig
from seawall.http.front import Head
from seawall.limits.effort import Activity


class Row:
    regex = "[0-9]+"

    def to_python(self, value):
        raise AssertionError("A converter may query the database, so the event loop must not run it.")

    to_url = str


def new_view():
    return lambda request, **_: None


register_converter(Row, "blocking_row")
urlpatterns = [
    *(path(name, new_view()) for name in "abcdef"),
    path("rows/<blocking_row:row>", by_row := new_view()),
    path("shop/", include([path("<int:id>/", new_view()), re_path(r"^(?P<slug>[a-z]+)/$", new_view())])),
    *i18n_patterns(path("about/", new_view())),
    path("<path:page>", new_view()),
]


def head(target, host="site"):
    return Head("GET", "http", target, "", {"host": host})


@pytest.mark.parametrize("target", ["/a", "/shop/7/", "/shop/hat/", "/shop/7/more", "/de/about/", "/other"])
def test_the_entry_finds_the_view_that_django_will(settings, target):
    settings.ROOT_URLCONF, settings.USE_I18N = __name__, True
    lookup = ViewLookup()
    assert lookup.view_of(head(target)) is None
    lookup.note(SimpleNamespace())
    found = lookup.view_of(head(target))
    with translation.override("de"):
        assert found is resolve(target).func


def test_the_entry_learns_the_urls_that_middleware_chooses_for_a_host_and_runs_no_converter():
    lookup = ViewLookup()
    lookup.note(SimpleNamespace(urlconf=__name__, META={"HTTP_HOST": "api"}))
    assert lookup.view_of(head("/rows/7", "api")) is by_row
    assert lookup.view_of(head("/rows/7", "www")) is None


def test_a_broken_url_pattern_does_not_break_the_queue(monkeypatch):
    broken = SimpleNamespace(urlpatterns=[re_path("(", new_view())])
    monkeypatch.setitem(sys.modules, "broken_urls", broken)
    lookup = ViewLookup()
    lookup.note(SimpleNamespace(urlconf="broken_urls", META={"HTTP_HOST": "site"}))
    assert lookup.view_of(head("/a")) is None


def test_waiters_start_when_a_limit_is_lifted_though_no_request_comes_or_ends():
    lanes, started = Lanes(ServerConfig()), []
    limit = lanes.of(None, True).limit
    limit._begin(0, 2, Activity.UNKNOWN)
    for _ in range(5):
        lanes.join(Ticket(lanes, head("/a"), Control("GET", None)), started.append)
    assert started == [True] * 2
    limit.review(30)  # Nothing has finished, so load was not the cause.
    assert started == [True] * 5


def test_writes_that_outlast_their_clients_at_any_load_lose_their_limit(monkeypatch):
    lanes, clock = Lanes(ServerConfig()), [0]
    monkeypatch.setattr("inbound.server.view_runs.time", SimpleNamespace(monotonic=lambda: clock[0]))
    match = resolve("/a", __name__)
    limit = lanes.of(match.func, False).limit
    limit._begin(0, 0.7, Activity.WORK)
    for _ in range(4):
        ticket = Ticket(lanes, head("/a"), Control("POST", None))
        run = ViewRun(HttpRequest(), match, ticket)
        ticket.control.left_at = clock[0] + 0.7
        clock[0] += 1
        limit.held_back(clock[0])
        run.end(HttpResponse())
    assert limit.permits > 2
    limit.review(10)
    assert limit.permits is None


@given(st.lists(st.one_of(st.sampled_from("aaaabbcdef"), st.integers(0, 20)), max_size=120))
def test_threads_and_slots_are_shared_fairly_and_none_is_lost(steps):
    lanes = Lanes(ServerConfig(threads=4, queue=5))
    lanes.lookup.note(SimpleNamespace(urlconf=__name__, META={"HTTP_HOST": "site"}))
    states = {}

    def on_turn(ticket):
        def take(starts):
            assert states[ticket] == "waits"
            states[ticket] = "runs"
            if not starts:
                del states[ticket]
                lanes.give_back_slot()

        return take

    def count(state):
        return Counter(ticket.head.path for ticket, its in states.items() if its == state)

    for step in steps:
        if isinstance(step, str):
            ticket, waiting = Ticket(lanes, head(f"/{step}"), Control("GET", None)), count("waits")
            if not lanes.admit(ticket.head):
                assert len(states) == 9
                assert waiting[ticket.head.path] >= max(1, max(waiting.values()) - 1)
            elif lanes.try_start(ticket):
                states[ticket] = "runs"
            else:
                states[ticket] = "waits"
                lanes.join(ticket, on_turn(ticket))
        elif states:
            ticket = list(states)[step % len(states)]
            assert lanes.withdraw(ticket) == (states[ticket] == "waits")
            if states.pop(ticket) == "runs":
                lanes.end(ticket)
            lanes.give_back_slot()
        running = count("runs")
        assert len(states) <= 9
        assert running.total() <= 4
        assert max(running.values(), default=0) <= 3
        for view in count("waits"):  # A thread stays free only for a view that has none.
            assert running.total() >= (3 if running[view] else 4)
