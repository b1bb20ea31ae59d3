"""The URLs of the app that the entry's tests serve. It runs inside the web process."""

import asyncio
import hashlib
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial

from django.contrib.auth.models import User
from django.core import signals
from django.core.cache import caches
from django.db import connection
from django.http import FileResponse, HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

from seawall import cancellation
from seawall.http import front
from seawall.limits import thread_budget
from seawall.telemetry import events

counts = Counter()
gates = defaultdict(Future)
left_behind = ContextVar("left_behind", default=None)
trail = threading.local()
urlpatterns = []


def route(view):
    urlpatterns.append(path(view.__name__, csrf_exempt(view)))
    return view


def in_front(head):
    """The tests' way to look and act while every request thread is busy."""
    name = head.path.removeprefix("/front/")
    if name == "head":
        seen = {"method": head.method, "scheme": head.scheme, "query": head.query, **head.headers}
        return answer(seen)
    if name == "counts":
        threads = sum(thread.name.startswith("seawall-request") for thread in threading.enumerate())
        return answer({**counts, "threads": threads})
    if name == "open":
        gates[head.query].set_result(answer({"opened": head.query}))
        return answer({})
    if name == "later":
        counts[head.query] += 1
        return gates[head.query]
    if name == "broken-promise":
        future = Future()
        future.set_exception(RuntimeError("a secret"))
        return future
    if head.query == "broken-responder":
        raise RuntimeError
    return None


def answer(values):
    body = JsonResponse(values).content
    return front.FrontResponse(200, [(b"Content-Length", b"%d" % len(body))], body)


def started(**_):
    trail.steps = ["started"]


def finished(**_):
    if name := getattr(trail, "name", None):
        counts[f"{name}: {' '.join(trail.steps)} finished"] += 1
        trail.name = None


front.register(in_front)
events.listen(lambda event, fields: counts.update([event.name]))
events.listen(lambda event, fields: counts.update([f"refused {fields['code']}"] if "code" in fields else []))
signals.request_started.connect(started)
signals.request_finished.connect(finished)


@route
def context(request):
    before = left_behind.get()
    left_behind.set("something")
    backend = caches["default"]
    backend.uses = getattr(backend, "uses", 0) + 1
    return JsonResponse(
        {
            "left_behind": before,
            "remaining": cancellation.remaining(),
            "share": thread_budget.current.get().budget.share,
            "backend_uses": backend.uses,
        }
    )


@route
def scratch(request):
    with connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE scratch (n int)")
    return HttpResponse()


def raw(request, rest):
    return HttpResponse(request.META["RAW_URI"])


urlpatterns.append(path("raw/<path:rest>", raw))


@route
def cookies(request):
    response = HttpResponse()
    response.set_cookie("a", "1")
    response.set_cookie("b", "2")
    return response


@route
def hold(request):
    counts[request.GET["gate"]] += 1
    gates[request.GET["gate"]].result(60)
    return HttpResponse("done")


urlpatterns += [path(f"hold{number}", partial(hold)) for number in range(4)]


@route
def sleep(request):
    cancellation.sleep(60)


@route
async def sleep_in_tasks(request):
    async with asyncio.TaskGroup() as group:
        group.create_task(cancellation.asleep(60))


@route
def leave(request):
    sys.exit(3)


@route
def crowded(request):
    name = request.GET["gate"]
    counts[name] += 1
    if not gates[name].done() or "always" in request.GET:
        raise thread_budget.OverBudget("crowded", gates[name])
    return HttpResponse("eased")


@route
def digest(request):
    assert "absent" not in request.GET  # Django decodes the query in the charset of the body.
    body = request.FILES["file"].read() if request.FILES else request.read()
    return HttpResponse(hashlib.sha256(body).hexdigest())


@route
async def coroutine(request):
    users = await User.objects.acount()
    on_main = threading.current_thread() is threading.main_thread()
    return JsonResponse({"users": users, "on_main": on_main, "remaining": cancellation.remaining()})


@route
def rows(request):
    trail.name = request.GET["name"]
    trail.steps.append("view")

    def parts():
        with connection.cursor() as cursor:
            for number in range(3000):
                cursor.execute("SELECT %s", [number])
                yield f"{cursor.fetchone()[0]}\n"
        trail.steps.append("parts")

    return StreamingHttpResponse(parts())


@route
def two_parts(request):
    gate = gates[request.GET["gate"]]

    def parts():
        yield "first\n"
        gate.result(60)
        yield f"{cancellation.remaining()} {thread_budget.current.get().budget.share}\n"

    async def async_parts():
        yield "first\n"
        await asyncio.wrap_future(gate)
        assert not await User.objects.aexists()
        yield f"{cancellation.remaining()}\n"

    return StreamingHttpResponse(async_parts() if "async" in request.GET else parts())


@route
def endless(request):
    name, size = request.GET["name"], int(request.GET.get("size", 1))

    def parts():
        try:
            for _ in range(6000):
                yield b"x" * size
                time.sleep(0.01 if size == 1 else 0)
        finally:
            counts[name] += 1

    async def async_parts():
        try:
            yield b"x"
            await asyncio.sleep(60)
        finally:
            counts[name] += 1

    return StreamingHttpResponse(async_parts() if "async" in request.GET else parts())


urlpatterns.append(path("endless2", partial(endless)))


@route
def broken_stream(request):
    def parts():
        yield "first\n"
        raise RuntimeError("the stream broke")

    return StreamingHttpResponse(parts())


@route
def download(request):
    return FileResponse(open("download.bin", "rb"))


@route
def large(request):
    with open("download.bin", "rb") as file:
        return HttpResponse(file.read())
