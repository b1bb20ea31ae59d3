"""Views, a middleware and deferred responses that read bodies. They run inside the web process."""

import asyncio
import hashlib

from django.http import HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from rest_framework.parsers import JSONParser
from rest_framework.request import Request
from sample.urls import counts

from seawall.http import deferred
from seawall.http.bodies import Stream
from seawall.http.front import FrontResponse

READERS = {
    "body": lambda request: request.body.decode(),
    "read": lambda request: str(len(request.read())),
    "lines": lambda request: str(len(request.readlines())),
    "form": lambda request: request.POST["name"],
    "drf": lambda request: Request(request, parsers=[JSONParser()]).data["name"],
}


def inspecting(get_response):
    def middleware(request):
        if not (how := request.headers.get("X-Inspect")):
            return get_response(request)
        counts[f"inspecting {request.path}"] += 1
        seen = READERS[how](request)
        response = get_response(request)
        response["X-Seen"] = seen
        return response

    return middleware


async def digest(source):
    hashed = hashlib.sha256()
    while part := await source.read():
        hashed.update(part)
        counts["parts"] += 1
    return FrontResponse(200, [(b"Content-Length", b"64")], hashed.hexdigest().encode())


class Quiet:
    """A stream that sends one part and then stays open."""

    def __init__(self, name):
        self.name, self.parts = name, [b"first"]

    async def read(self):
        return self.parts.pop() if self.parts else await asyncio.Future()

    def close(self):
        counts[self.name] += 1


def claimant(head):
    async def ignore(source):
        return Stream(200, [], Quiet(head.query))

    async def echo(source):
        return Stream(200, [], source)

    if head.path.startswith("/bodies/later"):
        return deferred.Body.LATER
    respond = {"/bodies/deferred": digest, "/bodies/ignore": ignore, "/bodies/echo": echo}.get(head.path)
    return respond and deferred.Deferred(respond, is_read=False)


@csrf_exempt
def later(request, rest):
    if how := request.GET.get("read"):
        try:
            READERS[how](request)
        except BaseException:
            if "swallow" not in request.GET:
                raise
    return deferred.placeholder(deferred.Deferred(digest, is_read=False))


@csrf_exempt
async def later_async(request):
    return HttpResponse(request.body)


deferred.register(claimant)
urlpatterns = [path("later/<path:rest>", later), path("later-async", later_async)]
