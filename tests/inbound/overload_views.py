"""Views with no protection of their own, but for the last two. They run inside the web process."""

import random
import threading
import time

from django.db import connection
from django.http import HttpResponse
from django.urls import path

from cache_app import output_cache
from inbound import concurrency_limit
from seawall import cancellation

warming = threading.Lock()
warm = threading.Event()
chance = random.Random(1)


def sql(statement, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
    return HttpResponse("done")


def in_turn(lock):
    """A database that does four of these a second, in order."""
    return sql("SELECT pg_advisory_xact_lock(%s), pg_sleep(0.25)", lock)


def report(request):
    return in_turn(1)


def wait(request):
    return sql("SELECT pg_sleep(%s)", float(request.GET.get("seconds", 0)))


def hangs(request):
    return sql("SELECT pg_sleep(%s)", 30 if chance.random() < 0.6 else 0.4)


def poll(request):
    while "news" not in request.GET:
        sql("SELECT 1")
        cancellation.sleep(0.2)
    return HttpResponse("news")


def cold(request):
    with warming:
        if not warm.is_set():
            time.sleep(3)
            warm.set()
    return sql("SELECT 1")


urlpatterns = [
    *(path(view.__name__, view) for view in (report, wait, hangs, poll, cold)),
    path("type-ahead", lambda request: sql("SELECT pg_sleep(0.3)")),
    path("explicit", concurrency_limit(1, queue=12)(lambda request: in_turn(2))),
    path(
        "cached/<int:page>", output_cache(ttl="100ms", stale_if_error=600)(lambda request, page: in_turn(3))
    ),
]
