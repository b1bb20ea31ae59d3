"""The decorators on each kind of view, under the server entry and under Django's own applications."""

import asyncio
import time
from contextlib import suppress

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View
from rest_framework.decorators import action, api_view
from rest_framework.response import Response
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from inbound import cancel_on_disconnect, concurrency_limit, control, deadline, idempotent
from inbound.limits.local import partitions
from inbound.server.capacity import capacity
from seawall import Cancelled, cancellation
from seawall.cancellation import scopes
from tests.inbound.applications import APPLICATIONS, call
from tests.support.waiting import eventually

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.urls(__name__)]


@pytest.fixture(params=APPLICATIONS)
def server(request, settings):
    settings.MIDDLEWARE = ["django.middleware.http.ConditionalGetMiddleware"]
    yield request.param
    capacity.reset()


def permits_taken():
    return sum(permits.running for permits in partitions()._permits.values())


def expire():
    scopes.current.get().move_deadline(time.monotonic())


def work(request):
    if "slow" in request.GET:
        assert cancellation.remaining() <= 20
        expire()
    Group.objects.create(name=f"payment {Group.objects.count()}")
    return f"{permits_taken()} taken"


def protected(view):
    return idempotent(deadline(20)(concurrency_limit(permits=1)(view)))


def function(request):
    return HttpResponse(work(request))


async def coroutine(request):
    return await sync_to_async(function)(request)


class Plain(View):
    def post(self, request):
        return function(request)


class Async(View):
    async def post(self, request):
        return await coroutine(request)


class Api(APIView):
    def post(self, request):
        return Response(work(request))


class Set(ViewSet):
    def create(self, request):
        return Response(work(request))

    @protected
    @action(["POST"], detail=False)
    def refund(self, request):
        return Response(work(request))


shared = concurrency_limit(permits=1, name="updates")


@deadline(20)
class Delegating(ViewSet):
    """As DRF's own `partial_update` calls `update`."""

    @idempotent
    @shared
    def update(self, request):
        return Response(work(request))

    @idempotent
    @shared
    def partial_update(self, request):
        return self.update(request)


def subclass(cls):
    return type(cls.__name__, (cls,), {})


def on(name, cls):
    decorators = [idempotent, deadline(20), concurrency_limit(permits=1)]
    return method_decorator(decorators, name=name)(subclass(cls)).as_view()


KINDS = {
    "function": protected(function),
    "coroutine": protected(coroutine),
    "class": protected(subclass(Plain)).as_view(),
    "async-class": protected(subclass(Async)).as_view(),
    "as-view": protected(Async.as_view()),
    "dispatch": on("dispatch", Plain),
    "async-method": on("post", Async),
    "api-class": protected(subclass(Api)).as_view(),
    "api-dispatch": on("dispatch", Api),
    "over-api-view": protected(api_view(["POST"])(function)),
    "under-api-view": api_view(["POST"])(protected(function)),
    "viewset": protected(subclass(Set)).as_view({"post": "create"}),
    "action": Set.as_view({"post": "refund"}),
    "delegating": Delegating.as_view({"post": "partial_update"}),
}


@concurrency_limit(permits=1)
def stream(request):
    async def endless():
        yield b"first"
        await asyncio.sleep(60)

    return StreamingHttpResponse(endless(), headers={"ETag": '"1"'})


@deadline(20)
def own_deadline(request):
    Group.objects.create(name="stored")
    with cancellation.after(0):
        cancellation.check()


@deadline(20)
@idempotent
def swallowing(request):
    Group.objects.create(name="undone")
    expire()
    with suppress(Cancelled):
        cancellation.check()
    raise RuntimeError("a library's own error")


steps = []


@deadline(20)
async def shield_at_the_last_moment(request):
    scopes.current.get().cancel()
    for _ in range(int(request.GET["turns"])):
        await asyncio.sleep(0)
    with cancellation.shield():
        steps.append("entered")
        await asyncio.sleep(0.005)
        steps.append("left")
    return HttpResponse()


def left_early(request):
    control.current.get().client_left()
    return cancel_on_disconnect(False)(function)(request)


OTHERS = [own_deadline, swallowing, shield_at_the_last_moment, left_early]
urlpatterns = [path(name, view) for name, view in KINDS.items()]
urlpatterns += [path(view.__name__, view) for view in [stream, *OTHERS]]


@pytest.mark.parametrize("kind", KINDS)
def test_each_decorator_does_its_work(server, kind):
    assert call(server, "POST", f"/{kind}?slow", idempotency_key="k").status == 504
    first, repeat = (call(server, "POST", f"/{kind}", idempotency_key="k") for _ in range(2))
    assert (first.status, first.body.strip(b'"'), repeat) == (200, b"1 taken", first)
    assert (Group.objects.count(), permits_taken()) == (1, 0)


def test_a_stream_that_is_never_sent_or_never_finished_gives_its_permit_back(server):
    assert call(server, "GET", "/stream", if_none_match='"1"').status == 304
    assert permits_taken() == 0
    if "asgi" in server:
        assert call(server, "GET", "/stream") == (200, b"first")
        eventually(lambda: permits_taken() == 0)  # Its thread closes the response a moment later.


def test_a_stored_write_is_no_timeout_even_if_the_view_stops_itself(server):
    reply = call(server, "POST", "/own_deadline")
    assert (reply.status, b'"unfinished"' in reply.body) == (500, True)


def test_the_housekeeping_of_a_key_does_not_count_as_the_views_write(server):
    assert call(server, "POST", "/swallowing", idempotency_key="k").status == 504
    assert not Group.objects.exists()


def test_a_shield_holds_however_shortly_after_the_cancellation_it_is_raised(server):
    outcomes = set()
    for turns in range(4):
        steps.clear()
        outcomes.add((call(server, "GET", f"/shield_at_the_last_moment?turns={turns}").status, *steps))
    assert outcomes == {(200, "entered", "left"), (503,)}


@pytest.mark.parametrize("server", ["asgi", "wsgi"], indirect=True)
def test_a_view_that_opts_out_runs_although_its_client_left_during_the_middleware(server):
    assert (call(server, "GET", "/left_early").status, Group.objects.count()) == (200, 1)
