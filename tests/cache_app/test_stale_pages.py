"""`stale_if_error` and `stale_while_revalidate` on `@output_cache`."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import BadRequest, PermissionDenied
from django.core.signals import got_request_exception
from django.db import connection
from django.http import Http404, HttpResponse, HttpResponseRedirect
from django.test import Client
from django.urls import path
from rest_framework import exceptions, permissions
from rest_framework.response import Response

from cache_app import data_cache, operations, output_cache, with_base_policy
from cache_app.data.keys import EXPIRE, Change
from cache_app.data.levels import levels
from inbound import concurrency_limit, deadline
from seawall import cancellation
from seawall.cancellation.scopes import Scope
from seawall.errors import Cancelled, Reason
from seawall.limits.thread_budget import OverBudget
from tests.cache_app import pages
from tests.cache_app.pages import state
from tests.cache_app.test_output_cache import text, use_urls
from tests.support.waiting import eventually

IF_ERROR = r"seawall; fwd=stale; detail=stale-if-error; ttl=-\d+"
REVALIDATING = r"seawall; hit; detail=stale-while-revalidate; ttl=-\d+"


@pytest.fixture(autouse=True)
def fresh(redis):
    state.reset()
    state.fault = None


def view(request):
    response = pages.page(request.headers.get("X-Theme", ""))
    return response if state.fault is None else state.fault(request)


async def async_view(request):
    return view(request)


class Gone(Exception):
    pass


class Api(pages.Api):
    def get(self, request):
        number = pages.compute(request.user.username)
        return Response(number) if state.fault is None else state.fault(request)

    def handle_exception(self, error):
        return Response(status=410) if isinstance(error, Gone) else super().handle_exception(error)


@pytest.fixture
def serve(settings):
    def serve(view=view, outer=lambda view: view, **options):
        options = options or {"stale_if_error": "1h"}
        use_urls(settings, path("", outer(output_cache(tags=["t"], **options)(view))))

    return serve


def get(method="get", **headers):
    return getattr(Client(raise_request_exception=False), method)("/", headers=headers)


def expire():
    keys = levels().shared.keys_starting_with("page:", 5)
    assert keys
    levels().backplane.announce([Change(EXPIRE, key) for key in keys])


def warm(**headers):
    response = get(**headers)
    assert response["Cache-Status"] == "seawall; fwd=miss; stored"
    expire()
    return response


def raising(error):
    def fault(request):
        raise error

    return fault


def answering(status):
    return lambda request: HttpResponse("secret", status=status)


def is_stale(response, body, status=IF_ERROR):
    assert (response.status_code, text(response)) == (200, body)
    return re.fullmatch(status, response["Cache-Status"]) and int(response["Age"]) >= 0


def waiting():
    return sum(flight.waiters for flight in list(levels().flights._by_key.values()))


def overrun(request):
    with cancellation.after(0.001):
        cancellation.sleep(20)


BUG = raising(RuntimeError("secret"))
ERRORS = {
    "bug": BUG,
    "over-budget": raising(OverBudget("full")),
    "503": answering(503),
    "429": answering(429),
    "inner-deadline": overrun,
    "no-response": lambda request: None,
}
ANSWERS = {
    "not-found": (raising(Http404()), 404),
    "denied": (raising(PermissionDenied()), 403),
    "410": (answering(410), 410),
    "redirect": (lambda request: HttpResponseRedirect("/login"), 302),
    "no-store": (lambda request: HttpResponse(headers={"Cache-Control": "no-store"}), 200),
}
KINDS = {"function": view, "async": async_view, "drf": Api.as_view()}


@pytest.mark.parametrize(
    ("kind", "error"), [*(("function", it) for it in ERRORS), ("async", "bug"), ("drf", "429")]
)
def test_an_error_gives_the_stale_page_and_is_logged(serve, caplog, kind, error):
    caplog.set_level("WARNING", "django.request")
    serve(KINDS[kind])
    warm()
    state.fault = ERRORS[error]
    assert is_stale(get(), "1")
    assert caplog.text.count("Served the cached page of / after") == 1
    assert is_stale(get(), "1")
    assert state.computed == 2  # The view is left alone for `retry_failed_after`.
    state.fault = None
    expire()
    assert text(get()) == text(get()) == "3"


@pytest.mark.parametrize(
    ("kind", "answer"), [*(("function", it) for it in ANSWERS), ("async", "denied"), ("drf", "not-found")]
)
def test_an_answer_is_returned_and_ends_the_stale_page(serve, kind, answer):
    serve(KINDS[kind])
    warm()
    state.fault, status = ANSWERS[answer]
    response = get()
    assert (response.status_code, "Age" in response) == (status, False)
    state.fault = BUG
    assert get().status_code == 500


@pytest.mark.parametrize(
    ("kind", "error", "status", "later"),
    [
        ("drf", exceptions.ValidationError(), 400, 500),
        ("drf", Gone(), 410, 500),
        ("drf", exceptions.Throttled(), 200, 200),
        ("drf", exceptions.APIException(), 200, 200),
        ("function", BadRequest(), 400, 500),
    ],
)
def test_an_exception_counts_as_the_status_that_it_would_get(serve, kind, error, status, later):
    serve(KINDS[kind], stale_if_error=60, statuses=[200, 400, 410])
    warm()
    state.fault = raising(error)
    assert get().status_code == status
    state.fault = BUG
    assert get().status_code == later


def test_error_trackers_hear_of_the_exception(serve, caplog):
    serve()
    warm()
    state.fault = BUG
    with pytest.raises(RuntimeError, match="secret"):  # The test client listens as a tracker does.
        Client().get("/")
    assert [it.exc_info[0] for it in caplog.records if it.name == "django.request"] == [RuntimeError]


def test_overload_is_not_reported_as_a_bug(serve):
    serve()
    warm()
    state.fault, heard = ERRORS["over-budget"], []
    got_request_exception.connect(receiver := lambda **_: heard.append(1))
    assert is_stale(get(), "1")
    got_request_exception.disconnect(receiver)
    assert not heard


def test_the_options_work_in_named_and_base_policies(settings):
    policy = {"stale_if_error": "1h"}
    settings.SEAWALL = {"cache": {"output": {"base": policy, "policies": {"sturdy": policy}}}}
    for patterns in ([path("", output_cache("sturdy", ttl=5)(view))], with_base_policy([path("", view)])):
        use_urls(settings, *patterns)
        data_cache.clear()
        state.fault = None
        body = text(warm())
        state.fault = BUG
        assert is_stale(get(), body)


@pytest.mark.parametrize("options", [{"ttl": 60}, {"stale_if_error": 0.001}])
def test_no_page_is_served_outside_its_window(serve, options):
    serve(**options)
    warm()
    state.fault = BUG
    eventually(lambda: get().status_code == 500, timeout=2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_deadline_gives_the_stale_page_and_spares_the_next_request(serve, kind):
    serve(KINDS[kind], outer=deadline(0.2))
    warm()
    state.fault = lambda request: cancellation.sleep(20)
    assert is_stale(get(), "1")
    assert is_stale(get(), "1")
    assert state.computed == 2


def test_a_hung_view_fails_at_its_deadline_although_others_want_its_page(serve):
    serve(outer=deadline(0.5), stale_while_revalidate=60)
    warm()
    state.fault = lambda request: cancellation.sleep(20) or HttpResponse("late")
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(get)
        eventually(lambda: state.computed == 2)
        assert text(get()) == "1"
        assert is_stale(first.result(), "1")


def test_a_full_concurrency_limit_gives_the_stale_page(serve):
    serve(concurrency_limit(1)(view))
    warm()
    state.gate.clear()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(Client().get, "/?other")
        eventually(lambda: state.computed == 2)
        response = get()
        state.gate.set()
    assert is_stale(response, "1")


def test_one_request_revalidates_while_the_others_get_the_stale_page(serve):
    serve(stale_while_revalidate=60)
    before = operations.stats()
    etag = warm()["ETag"]
    state.gate.clear()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(get)
        eventually(lambda: state.computed == 2)
        others, unchanged = [get() for _ in range(3)], get(if_none_match=etag)
        state.gate.set()
    assert all(is_stale(it, "1", REVALIDATING) for it in others)
    assert unchanged.status_code == 304
    assert (text(first.result()), first.result()["Cache-Status"]) == ("2", "seawall; fwd=miss; stored")
    counts = {name: operations.stats()[name] - before[name] for name in ("stale_answers", "misses", "loads")}
    assert counts == {"stale_answers": 4, "misses": 2, "loads": 2}
    assert text(get()) == "2"


def test_nobody_waits_for_another_process_that_revalidates(serve, redis):
    serve(stale_while_revalidate=60)
    warm()
    (entry,) = redis.keys("*e:page:*")
    redis.set(lock := entry.replace(b"e:page:", b"l:page:"), "another process", ex=20)
    assert is_stale(get(), "1", REVALIDATING)
    redis.delete(lock)
    assert text(get()) == "2"


def test_after_a_failure_nobody_waits_for_the_next_try(serve, settings):
    settings.SEAWALL = {"cache": {"retry_failed_after": 0.01}}
    serve()
    warm()
    state.fault = BUG
    get()
    state.fault = None
    state.gate.clear()
    with ThreadPoolExecutor(1) as pool:
        retry = pool.submit(eventually, lambda: text(get()) == "3")
        eventually(lambda: state.computed == 3)
        response = get()
        state.gate.set()
    assert is_stale(response, "1")
    assert retry.result()


@pytest.mark.parametrize("change", [None, data_cache.clear, lambda: data_cache.invalidate("t")])
def test_waiters_get_the_stale_page_or_their_own_error(serve, change):
    serve()
    warm()
    state.fault = lambda request: HttpResponse(threading.get_ident(), status=500)
    state.gate.clear()
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(lambda: (get(), threading.get_ident())) for _ in range(4)]
        eventually(lambda: waiting() == 4 and state.computed == 2)
        if change:
            change()
        state.gate.set()
    for response, thread in (it.result() for it in futures):
        assert text(response) == (str(thread) if change else "1")
    assert state.computed == (5 if change else 2)


def test_each_variant_has_its_own_stale_page(serve):
    serve()
    get(x_theme="dark"), warm(x_theme="light")
    assert text(get(x_theme="light")) == "3 light"  # This must not take the place of the first page.
    assert text(get(x_theme="dark")) == "4 dark"  # Nor may this lose the second.
    expire()
    state.fault = BUG
    assert is_stale(get(x_theme="light"), "3 light")
    assert is_stale(get(x_theme="dark"), "4 dark")
    assert get(x_theme="blue").status_code == get().status_code == 500


def test_a_head_leaves_the_stale_page_of_a_get_alone(serve):
    serve()
    warm()
    assert get("head").status_code == 200
    expire()
    state.fault = BUG
    assert is_stale(get(), "1")
    assert is_stale(get("head"), "")


def test_a_variant_that_was_out_of_reach_during_its_404_does_not_come_back(serve):
    serve()
    get(x_theme="dark"), warm(x_theme="light")
    state.fault = raising(Http404())
    assert get(x_theme="dark").status_code == get(x_theme="light").status_code == 404
    state.fault = None
    get(x_theme="dark")
    state.fault = BUG
    assert get(x_theme="light").status_code == 500


def test_a_stale_page_goes_only_to_its_user_and_only_with_permission(serve):
    serve(KINDS["drf"], per_user=True, stale_if_error=60)
    warm(x_badge="1")
    state.fault = BUG
    assert is_stale(get(x_badge="1"), "1 user1")
    assert get(x_badge="2").status_code == get().status_code == 500
    state.allowed = False
    assert get(x_badge="1").status_code == 403


class Owns(permissions.BasePermission):
    def has_object_permission(self, request, view, obj):
        return True


@pytest.mark.parametrize(("permission", "status"), [(Owns, 500), (pages.Allowed, 200)])
def test_a_page_is_not_served_stale_if_its_object_permissions_would_be_skipped(serve, permission, status):
    serve(Api.as_view(permission_classes=[permission]), ttl=0.01, stale_if_error=60)
    state.fault = lambda request: (
        request.parser_context["view"].check_object_permissions(request, object()) or Response("1")
    )
    get()
    state.fault = BUG
    eventually(lambda: get().status_code == status and state.computed > 1, timeout=2)


def test_ninjas_errors_count_as_their_statuses(settings):
    from ninja import NinjaAPI
    from ninja.errors import HttpError

    api = NinjaAPI(urls_namespace="stale")

    @api.get("")
    @output_cache(stale_if_error=60)
    def number(request):
        return view(request)

    use_urls(settings, path("", api.urls))
    warm()
    for error, status in [(HttpError(503, ""), 200), (OSError(), 200), (HttpError(403, ""), 403)]:
        expire()
        state.fault = raising(error)
        assert get().status_code == status
    state.fault = BUG
    assert get().status_code == 500


def test_a_revalidation_that_others_want_outlasts_its_own_client(serve):
    serve(stale_while_revalidate=60)
    warm()
    state.fault = lambda request: cancellation.check() or HttpResponse("new")
    state.gate.clear()
    scope = Scope()

    def visit():
        with scope, suppress(Cancelled):
            get()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(visit)
        eventually(lambda: state.computed == 2)
        assert is_stale(get(), "1", REVALIDATING)
        scope.cancel(Reason.ABANDONED)
        state.gate.set()
    assert (text(get()), state.computed) == ("new", 2)


def test_no_stale_page_is_served_while_redis_cannot_tell_of_invalidations(serve, own_redis):
    serve()
    warm()
    state.fault = BUG
    assert is_stale(get(), "1")
    own_redis.kill()
    assert get().status_code == 500


def test_without_redis_a_process_serves_its_own_stale_pages(serve, settings):
    settings.CACHES = {"default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}}
    serve(ttl=0.01, stale_if_error=60)
    get()
    state.fault = BUG
    eventually(lambda: re.fullmatch(IF_ERROR, get()["Cache-Status"]))
    data_cache.invalidate("t")
    assert get().status_code == 500


@pytest.mark.django_db(transaction=True)
def test_a_view_that_fails_after_changing_the_session_gets_its_error(serve):
    serve()
    warm()
    state.fault = lambda request: request.session.update({"step": 1}) or BUG(request)
    response = get()
    assert (response.status_code, list(response.cookies)) == (500, [])


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("kind", ["function", "drf"])
def test_under_atomic_requests_half_done_work_is_undone_and_a_404_still_counts(serve, monkeypatch, kind):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    serve(KINDS[kind])
    warm()
    for error in ("bug", "503"):
        state.fault = lambda request, error=error: (
            Group.objects.create(name="half") and ERRORS[error](request)
        )
        assert is_stale(get(), "1")
        assert not Group.objects.exists()
    state.fault = raising(Http404())
    assert get().status_code == 404
    state.fault = BUG
    assert get().status_code == 500
