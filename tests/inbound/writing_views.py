"""Views that make a first write of some kind, wait until their client has left, and then record it."""

import asyncio
import time
from contextlib import nullcontext, suppress

import aiohttp
import httpx
import requests
from django.contrib.auth.models import Group
from django.db import connection, transaction
from django.http import HttpResponse, StreamingHttpResponse

import outbound
from inbound import control
from jobs import job
from seawall import cancellation

INSERT = "INSERT INTO auth_group (name) VALUES (%s)"
FUNCTION = """
    CREATE OR REPLACE FUNCTION add_group(text) RETURNS void LANGUAGE sql
    AS 'INSERT INTO auth_group (name) VALUES ($1)'
"""


class Middleware:
    def __init__(self, get_response):
        self.get_response = get_response

    def __call__(self, request):
        if not request.path.endswith("writes"):
            return self.get_response(request)
        does = request.GET.get("middleware")
        if does == "writes":
            Group.objects.create(name=f"{request.GET['id']} before")
        if does == "hurries":  # As if `server.deadline` were this short.
            control.current.get().scope.move_deadline(time.monotonic() + 0.4)
        if request.GET["first"] in ("function", "callproc"):
            with connection.cursor() as cursor:
                cursor.execute(FUNCTION)
        with transaction.atomic() if does == "atomic" else nullcontext():
            return self.get_response(request)

    def process_view(self, request, *_):
        if request.path.endswith("writes") and request.GET.get("middleware") == "writes":
            Group.objects.create(name=f"{request.GET['id']} process_view")


@job(name="reports.nothing")
def nothing():
    pass


def client_has_left(request):
    active = control.current.get()
    with active._lock:
        return "stays" in request.GET or active.left_at is not None


def until_client_leaves(request, note):
    note(request, "started")
    give_up_at = time.monotonic() + 20
    while not client_has_left(request) and time.monotonic() < give_up_at:
        time.sleep(0.002)


def call_partner(client, request):
    verb, url = request.GET.get("verb", "POST"), request.GET["url"]
    if client == "session":
        with suppress(requests.ConnectionError):
            outbound.session(retry=False).request(verb, url)
    elif client in ("adapter", "requests"):
        with requests.Session() as session:
            if client == "adapter":
                session.mount("http://", outbound.adapter())
            session.request(verb, url, timeout=20)
    else:
        transport = outbound.transport() if client == "transport" else httpx.HTTPTransport(verify=False)
        httpx.Client(transport=transport, trust_env=False).request(verb, url)


def write(kind, request, note):
    name = request.GET["id"]
    with connection.cursor() as cursor:
        match kind:
            case "read":
                cursor.execute("SELECT count(*), max(random()) FROM auth_group WHERE name IN ('update;')")
            case "orm":
                Group.objects.create(name=name)
            case "second database":
                Group.objects.using("second").create(name=name)
            case "atomic" | "rolled back" | "late commit":
                with transaction.atomic():
                    Group.objects.create(name=name)
                    transaction.set_rollback(kind == "rolled back")
                    if kind == "late commit":
                        until_client_leaves(request, note)
            case "manual commit":
                transaction.set_autocommit(False)
                Group.objects.create(name=name)
                transaction.commit()
                transaction.set_autocommit(True)
            case "shielded":
                with cancellation.shield():
                    until_client_leaves(request, note)
                    Group.objects.create(name=name)
            case "raw":
                cursor.execute(INSERT, [name])
            case "batch":
                cursor.executemany(INSERT, [[name]])
            case "script":
                cursor.execute(f"SELECT 1; {INSERT}", [name])
            case "executescript":
                cursor.executescript(INSERT % f"'{name}'")
            case "function":
                cursor.execute("SELECT Add_Group(%s)", [name])
            case "callproc":
                cursor.callproc("add_group", [name])
            case "copy":
                with cursor.copy("COPY auth_group (name) FROM STDIN") as copy:
                    copy.write_row([name])
            case "copy out":
                with cursor.copy("COPY auth_group TO STDOUT") as copy:
                    list(copy)
            case "job":
                nothing.enqueue()
            case _:
                call_partner(kind, request)


def view(note, slow_query):
    def parts(request):
        try:
            yield "first"
            slow_query(request)
        finally:
            note(request, "stream ended")

    def writes(request):
        try:
            write(request.GET["first"], request, note)
            if "stream" in request.GET:
                return StreamingHttpResponse(parts(request))
            until_client_leaves(request, note)
            if "then" in request.GET:
                write(request.GET["then"], request, note)
            Group.objects.create(name=f"{request.GET['id']} recorded")
            return HttpResponse(status=201)
        finally:
            transaction.on_commit(lambda: note(request, "ended"))

    return writes


def async_view(note):
    async def writes(request):
        kind, url = request.GET["first"], request.GET.get("url")
        try:
            if kind == "orm":
                await Group.objects.acreate(name=request.GET["id"])
            elif kind == "aiohttp":
                async with aiohttp.ClientSession() as session, session.post(url):
                    pass
            else:
                own = kind == "transport"
                transport = outbound.async_transport() if own else httpx.AsyncHTTPTransport(verify=False)
                await httpx.AsyncClient(transport=transport, trust_env=False).post(url)
            note(request, "started")
            while not client_has_left(request):
                await asyncio.sleep(0.002)
            await Group.objects.acreate(name=f"{request.GET['id']} recorded")
            return HttpResponse(status=201)
        finally:
            note(request, "ended")

    return writes
