"""Views that do slow things. `state` tells a test how far each named request has got."""

import asyncio
import os
import threading
import time
from collections import Counter, defaultdict

from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.db import connections, transaction
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from rest_framework.decorators import api_view
from rest_framework.response import Response

from cache_app import data_cache, output_cache
from inbound import cancel_on_disconnect, concurrency_limit, deadline, idempotent
from inbound.idempotency import keys
from inbound.limits import cluster
from inbound.limits.local import partitions
from outbound import session
from seawall import cancellation
from seawall.http import front
from seawall.telemetry.counters import counters

from . import writing

cluster.LEASE = 2
if os.environ.get("CRASH"):
    keys.CLAIM_DURATION = 1

steps = Counter()
gates = defaultdict(threading.Event)

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000000000) "


def note(request, step):
    steps[f"{request.GET['id']} {step}"] += 1
    steps[f"{request.GET['id']} {step} at"] = time.time()


def hold(request):
    """Waits for the test, whatever the cancellation says."""
    note(request, "held")
    assert gates[request.GET["id"]].wait(30)


def slow_query(request, using="default"):
    with connections[using].cursor() as cursor:
        note(request, "started")
        cursor.execute(f"{ENDLESS} SELECT count(*) FROM n /* report {request.GET['id']} */")


def lazy_fetch(request):
    with transaction.atomic(), connections["default"].chunked_cursor() as cursor:
        cursor.execute(f"{ENDLESS} SELECT i FROM n WHERE i < 3")  # The first rows come at once.
        note(request, "started")
        cursor.fetchall()


def in_savepoint(request):
    with transaction.atomic():
        Group.objects.create(name=request.GET["id"])
        with transaction.atomic():
            slow_query(request)


def swallowing(request):
    try:
        slow_query(request)
    except BaseException as error:
        raise RuntimeError("a library's own error") from error


def outbound_call(request):
    note(request, "started")
    session().get(request.GET["url"])


def cache_load(request):
    data_cache.get_or_set(request.GET["id"], lambda: slow_query(request))


async def sleeping(request):
    note(request, "started")
    await asyncio.sleep(60)


WORK = {
    "query": slow_query,
    "second database": lambda request: slow_query(request, "second"),
    "lazy fetch": lazy_fetch,
    "savepoint": in_savepoint,
    "swallowed": swallowing,
    "outbound": outbound_call,
    "cache load": cache_load,
}


def report(request):
    try:
        WORK[request.GET.get("work", "query")](request)
    finally:
        note(request, "ended")
    return HttpResponse("finished")


async def async_report(request):
    try:
        await (
            sleeping(request) if request.GET.get("work") == "sleep" else sync_to_async(slow_query)(request)
        )
    finally:
        note(request, "ended")
    return HttpResponse("finished")


@api_view(["GET"])
def api_report(request):
    return Response(report(request).content)


def stream(request):
    def parts():
        yield "first"
        yield report(request).content

    return StreamingHttpResponse(parts())


def patient(request):
    """Says whether it was told to stop while it was held."""
    hold(request)
    note(request, "cancelled" if cancellation.cancelled() else "went on")
    return HttpResponse()


def until_cancelled():
    while not cancellation.cancelled():
        time.sleep(0.005)


async def async_shielded(request):
    note(request, "started")
    with cancellation.shield():
        await asyncio.sleep(0.45)
        await Group.objects.acreate(name=request.GET["id"])
    await asyncio.sleep(60)


def write_then_dawdle(request):
    if "atomic" in request.GET:
        with transaction.atomic():
            Group.objects.create(name=request.GET["id"])
    else:
        Group.objects.create(name=request.GET["id"])
    cancellation.sleep(0.45)
    return HttpResponse(Group.objects.filter(name=request.GET["id"]).count(), status=201)


def commit_late(request):
    with transaction.atomic():
        Group.objects.create(name=request.GET["id"])
        transaction.on_commit(lambda: Group.objects.create(name=f"{request.GET['id']} hook"))
        until_cancelled()
    return HttpResponse(status=201)


async def async_commit_late(request):
    await sync_to_async(commit_late)(request)
    await asyncio.sleep(0.05)
    return HttpResponse(status=201)


def pay(request):
    Group.objects.create(name=f"{request.GET['id']} {os.urandom(4).hex()}")
    if os.environ.get("CRASH"):
        os._exit(1)
    hold(request)
    return HttpResponse("paid", status=201)


def groups(request):
    return JsonResponse(
        list(Group.objects.filter(name__startswith=request.GET["id"]).values_list("name", flat=True)),
        safe=False,
    )


def state(head):
    """Answered in front of Django, so it works when every thread is busy."""
    if head.path == "/state":
        if head.query:
            gates[head.query].set()
        waiting = sum(permits.waiting for permits in list(partitions()._permits.values()))
        body = JsonResponse(steps + counters().own() + Counter(waiting=waiting)).content
        return front.FrontResponse(200, [(b"Content-Length", b"%d" % len(body))], body)
    return None


front.register(state)
hasty, hastier = deadline(0.4), deadline(0.15)
VIEWS = {
    "sync": report,
    "async": async_report,
    "drf": api_report,
    "stream": stream,
    "patient": patient,
    "connected": lambda request: Group.objects.count() or patient(request),
    "opted-in": cancel_on_disconnect(report),
    "opted-out": cancel_on_disconnect(False)(patient),
    "hasty/sync": hastier(report),
    "hasty/async": hastier(async_report),
    "hasty/drf": hastier(api_report),
    "hasty/cached": hastier(output_cache(report)),
    "hasty/async-shielded": hasty(async_shielded),
    "hasty/uncommitted": hasty(in_savepoint),
    "hasty/write": hasty(write_then_dawdle),
    "hasty/commit": hasty(commit_late),
    "hasty/async-commit": hasty(async_commit_late),
    "remaining": lambda request: HttpResponse(cancellation.remaining()),
    "remaining/long": deadline("10m")(lambda request: HttpResponse(cancellation.remaining())),
    "remaining/off": deadline(None)(lambda request: HttpResponse(cancellation.remaining())),
    "limited": concurrency_limit(permits=1, queue=1)(patient),
    "cluster": concurrency_limit(permits=2, queue=1, cluster=True, name="cluster")(patient),
    "pay": idempotent(pay),
    "groups": groups,
    "writes": writing.view(note, slow_query),
    "async-writes": writing.async_view(note),
    "hasty/writes": hasty(writing.view(note, slow_query)),
}
urlpatterns = [path(name, csrf_exempt(view)) for name, view in VIEWS.items()]
