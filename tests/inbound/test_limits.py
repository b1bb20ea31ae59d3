import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser, User
from django.http import HttpResponse, StreamingHttpResponse
from django.template import engines
from django.template.response import TemplateResponse
from django.test import RequestFactory
from django.utils.decorators import method_decorator
from rest_framework.decorators import api_view
from rest_framework.response import Response
from rest_framework.views import APIView

from cache_app import data_cache, output_cache
from inbound import concurrency_limit, deadline, idempotent
from inbound.limits.cluster import renewer
from inbound.limits.local import partitions
from seawall import cancellation
from seawall.errors import ConfigError
from seawall.limits import thread_budget
from seawall.testing import recording
from tests.support.waiting import eventually


class Crowd:
    """Requests that arrive one by one, and stay in the view until they are let go."""

    def __init__(self, pool):
        self.pool = pool
        self.entered = []
        self.leave = threading.Semaphore(0)

    def view(self, request):
        self.entered.append(request.GET["n"])
        assert self.leave.acquire(timeout=20)
        return HttpResponse()

    def waiting(self):
        in_line = [
            slot for slot in renewer().slots.copy() if not slot._running and slot.moved._done_callbacks
        ]
        return len(in_line) + sum(it.waiting for it in list(partitions()._permits.values()))

    def arrive(self, view, number, user=None):
        """Returns once the request is running, waiting or answered."""
        request = RequestFactory().get("/", {"n": number})
        request.user = user or AnonymousUser()
        before = len(self.entered) + self.waiting()
        future = self.pool.submit(view, request)
        eventually(lambda: future.done() or len(self.entered) + self.waiting() > before, every=0.002)
        return future


@pytest.fixture
def crowd():
    with ThreadPoolExecutor(20) as pool:
        crowd = Crowd(pool)
        yield crowd
        crowd.leave.release(50)
    assert not partitions()._permits


@pytest.fixture(params=["process", "cluster", "cluster without redis"])
def cluster(request):
    if request.param == "cluster":
        request.getfixturevalue("redis")
    return request.param != "process"


def test_four_run_eight_wait_in_order_and_the_rest_get_429_at_once(crowd, cluster):
    view = concurrency_limit(permits=4, queue=8, cluster=cluster)(crowd.view)
    requests = [crowd.arrive(view, number) for number in range(14)]
    assert [(it.result().status_code, it.result()["Retry-After"]) for it in requests[12:]] == [(429, "1")] * 2
    for count in range(4, 13):
        eventually(lambda count=count: len(crowd.entered) == count)
        crowd.leave.release()
    crowd.leave.release(3)
    assert crowd.entered == [str(number) for number in range(12)]
    assert {it.result().status_code for it in requests[:12]} == {200}


def test_a_waiter_that_times_out_gives_up_its_place(crowd, cluster):
    limit = concurrency_limit(permits=1, queue=1, max_wait=0.3, cluster=cluster)
    crowd.arrive(limit(crowd.view), 0)
    with recording() as seen:
        assert crowd.arrive(deadline(0.02)(limit(crowd.view)), 1).result().status_code == 504
        assert crowd.arrive(limit(crowd.view), 2).result().status_code == 429
    assert [fields["why"] for name, fields in seen if name == "inbound.limited"] == ["waited"]


@pytest.mark.parametrize("per", ["user", lambda request: request.user])
def test_each_partition_has_its_own_permits(crowd, cluster, per):
    view = concurrency_limit(permits=1, per=per, cluster=cluster)(crowd.view)
    requests = [crowd.arrive(view, number, User(pk=pk)) for number, pk in enumerate([1, 2, 1])]
    assert (crowd.entered, requests[2].result().status_code) == (["0", "1"], 429)


def test_an_observing_limit_only_reports(crowd, cluster):
    view = concurrency_limit(permits=1, queue=1, observe_only=True, cluster=cluster)(crowd.view)
    with recording() as seen:
        for number in range(3):
            crowd.arrive(view, number)
            eventually(lambda number=number: len(crowd.entered) > number)
    assert [fields["fate"] for name, fields in seen if name == "inbound.would_limit"] == ["wait", "fail"]


@pytest.mark.parametrize("order", [lambda *both: both, lambda *both: both[::-1]])
def test_a_cache_hit_takes_no_permit_whichever_decorator_is_on_top(crowd, order):
    outer, inner = order(concurrency_limit(permits=1), output_cache())
    view = outer(inner(crowd.view))
    data_cache.clear()
    crowd.leave.release()
    crowd.arrive(view, "cached").result()
    crowd.arrive(view, "slow")
    assert [crowd.arrive(view, it).result().status_code for it in ("cached", "other")] == [200, 429]


def test_views_can_share_a_limit_by_name_and_a_view_can_have_two(crowd):
    one, other = (concurrency_limit(permits=2, name="reports")(crowd.view) for _ in range(2))
    other = concurrency_limit(permits=1, per="user")(other)
    crowd.arrive(other, 0, User(pk=1))
    assert crowd.arrive(other, 1, User(pk=1)).result().status_code == 429
    crowd.arrive(one, 2)
    assert crowd.arrive(other, 3, User(pk=2)).result().status_code == 429


@pytest.mark.parametrize("how", ["api_view", "dispatch", "get"])
def test_views_that_do_not_ask_to_share_a_cluster_limit_have_one_each(crowd, redis, db, how):
    def make(name):
        limit = concurrency_limit(permits=1, cluster=True)
        if how == "api_view":
            view = lambda request: crowd.view(request)  # noqa: E731
            view.__name__ = name
            return limit(api_view()(view))
        cls = type(name, (APIView,), {"get": lambda self, request: crowd.view(request)})
        return method_decorator(limit, name=how)(cls).as_view()

    one, other = make("one"), make("other")
    requests = [crowd.arrive(view, number) for number, view in enumerate([one, other, one])]
    assert (crowd.entered, requests[2].result().status_code) == (["0", "1"], 429)


def test_a_limited_view_holds_at_most_three_quarters_of_the_threads(crowd):
    budget, limited = thread_budget.ThreadBudget(4), concurrency_limit(permits=1, queue=50)(crowd.view)

    def view(request):
        thread_budget.current.set(thread_budget.RequestThread(budget))
        return limited(request)

    assert [crowd.arrive(view, number).done() for number in range(4)] == [False, False, False, True]


def test_the_permit_lasts_through_rendering_and_streaming_and_is_freed_by_an_error(rf, db):
    limit = concurrency_limit(permits=1)
    status_now = lambda: limit(lambda request: HttpResponse())(rf.get("/")).status_code  # noqa: E731
    template = engines["django"].from_string("{{ status }}")
    assert (
        limit(lambda request: TemplateResponse(request, template, {"status": status_now}))(
            rf.get("/")
        ).content
        == b"429"
    )
    stream = limit(lambda request: StreamingHttpResponse([]))(rf.get("/"))
    assert status_now() == 429
    stream.close()
    with pytest.raises(ZeroDivisionError):
        limit(lambda request: 1 / 0)(rf.get("/"))
    assert status_now() == 200


def test_the_decorators_work_on_drf_and_async_views_without_the_server_entry(crowd, rf):
    @deadline(0.05)
    @concurrency_limit(permits=1)
    class Api(APIView):
        def get(self, request):
            return Response(cancellation.sleep(float(request.GET["n"])))

    @deadline(0.05)
    @concurrency_limit(permits=1)
    async def sleeper(request):
        await asyncio.sleep(60)

    assert [Api.as_view()(rf.get("/", {"n": it})).status_code for it in (60, 0)] == [504, 200]
    assert [async_to_sync(sleeper)(rf.get("/")).status_code for _ in range(2)] == [504, 504]


@pytest.mark.parametrize(
    ("decorate", "error", "message"),
    [
        (lambda: concurrency_limit(0), ConfigError, "permits: should be greater than or equal to 1"),
        (lambda: concurrency_limit(1, per="ip"), ConfigError, "per"),
        (lambda: deadline(0), ValueError, "write @deadline"),
        (lambda: idempotent(keep=0), ValueError, "keep"),
        (lambda: deadline(print), TypeError, "needs its limit"),
    ],
)
def test_a_senseless_option_is_refused_at_import(decorate, error, message):
    with pytest.raises(error, match=message):
        decorate()
