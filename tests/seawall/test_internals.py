"""A failure here means that a library has changed a private part that `seawall.internals` relies on."""

import asyncio
import contextvars
import os
import signal
import subprocess
import sys
import threading

import django
import pytest
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from django.contrib import messages
from django.contrib.messages.middleware import MessageMiddleware
from django.core.signals import request_finished
from django.db import connection, transaction
from django.http import HttpResponse, StreamingHttpResponse
from django.utils.functional import SimpleLazyObject
from django.utils.log import log_response
from django.utils.module_loading import import_string
from django_redis.cache import RedisCache
from drf_spectacular.plumbing import ComponentRegistry
from drf_spectacular.utils import OpenApiResponse
from gunicorn.config import Config
from gunicorn.workers.sync import SyncWorker
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.views import APIView

from seawall.internals import asgiref
from seawall.internals import django as internals
from seawall.internals.cpython import raw_environment
from seawall.internals.django_redis import unshare_pools
from seawall.internals.drf_spectacular import HookedSchema
from seawall.internals.gunicorn import current_worker
from seawall.internals.rest_framework import django_request


async def where_it_runs():
    return asgiref.has_sync_caller(), asgiref.is_temporary(asyncio.get_running_loop())


def test_asgiref_tells_whether_a_thread_is_waiting_for_a_coroutine():
    async def inherited_context():
        return contextvars.copy_context()

    assert async_to_sync(where_it_runs)() == (True, True)
    assert asyncio.run(where_it_runs()) == (False, False)
    assert not async_to_sync(inherited_context)().run(asgiref.has_sync_caller)  # That thread has returned.


def test_asgiref_ties_a_thread_to_its_loop_and_its_owner():
    async def running_loop():
        return asyncio.get_running_loop()

    def on_plain_thread(loop):
        asgiref.set_calling_loop(loop)
        return async_to_sync(running_loop)()

    async def main():
        loop = asyncio.get_running_loop()
        assert await sync_to_async(asgiref.calling_loop)() is loop
        assert await asyncio.to_thread(on_plain_thread, loop) is loop
        assert asgiref.sync_thread_owner() is None
        async with ThreadSensitiveContext() as owner:
            assert asgiref.sync_thread_owner() is owner

    asyncio.run(main())


@pytest.mark.django_db(transaction=True)
def test_django_replaces_its_list_of_commit_hooks_at_a_rollback_and_takes_hooks_off_it_one_by_one():
    ran = []

    def first():
        hooks.append((set(), lambda: ran.append("added during the commit"), False))

    with transaction.atomic():
        assert not internals.in_test_transaction(connection)
        transaction.on_commit(first)
        before = internals.commit_hooks(connection)
        transaction.savepoint_rollback(transaction.savepoint())
        hooks = internals.commit_hooks(connection)
        assert hooks == [(set(), first, False)]
        assert hooks is not before

    assert ran == ["added during the commit"]


@pytest.mark.django_db
def test_django_marks_the_transaction_of_a_test():
    assert internals.in_test_transaction(connection)


@pytest.mark.django_db(transaction=True)
def test_django_keeps_a_responses_iterator_closers_and_signal_sender():
    seen = []

    def finished(sender, **_):
        seen.append(sender)

    response = StreamingHttpResponse(parts := iter([b"a"]))
    internals.resource_closers(response).append(lambda: seen.append("closed"))
    internals.set_signal_sender(response, threading.Thread)
    request_finished.connect(finished)
    response.close()
    request_finished.disconnect(finished)

    assert seen == ["closed", threading.Thread]
    assert internals.original_iterator(response) is parts


def test_django_does_not_log_a_marked_response(caplog):
    internals.mark_logged(marked := HttpResponse(status=500))
    log_response("marked", response=marked)
    log_response("plain", response=HttpResponse(status=500))

    assert caplog.messages == ["plain"]


def test_django_shows_whether_messages_were_added_or_read(rf, settings):
    settings.MESSAGE_STORAGE = "django.contrib.messages.storage.cookie.CookieStorage"
    middleware = MessageMiddleware(lambda request: HttpResponse())
    middleware.process_request(first := rf.get("/"))
    assert not internals.used_messages(first)
    messages.info(first, "Saved.")
    assert internals.used_messages(first)

    rf.cookies = middleware.process_response(first, HttpResponse()).cookies
    middleware.process_request(second := rf.get("/"))
    assert not internals.used_messages(second)
    list(messages.get_messages(second))
    assert internals.used_messages(second)


def test_django_shows_whether_the_csp_nonce_was_used(rf):
    request = rf.get("/")
    if django.VERSION >= (6, 0):
        import_string("django.middleware.csp.ContentSecurityPolicyMiddleware")(str).process_request(request)
    else:  # Django 5.2 has no such middleware, so only the lazy object is checked.
        request._csp_nonce = SimpleLazyObject(lambda: "nonce")
    assert not internals.used_csp_nonce(request)
    str(request._csp_nonce)
    assert internals.used_csp_nonce(request)


def test_djangos_handler_runs_the_hooks_outside_and_inside_the_middleware(rf, settings):
    class Handler(internals.HookedHandler):
        def around_view(self, get_response, request):
            assert callable(get_response)
            return HttpResponse("inside")

    def outside(get_response, request):
        response = get_response(request)
        return HttpResponse(f"{response.content.decode()}, {response['X-Frame-Options']}, outside")

    settings.MIDDLEWARE = ["django.middleware.clickjacking.XFrameOptionsMiddleware"]
    handler = Handler()
    handler.load_middleware()
    handler.wrap_middleware(outside)

    assert handler.get_response(rf.get("/")).content == b"inside, DENY, outside"


def test_django_redis_gives_an_unshared_backend_its_own_pool(tmp_path):
    first, second, own = (RedisCache(f"unix://{tmp_path}/never-connected", {}) for _ in range(3))
    unshare_pools(own)

    assert first.client.get_client().connection_pool is second.client.get_client().connection_pool
    assert own.client.get_client().connection_pool is not first.client.get_client().connection_pool


def test_rest_framework_keeps_the_request_that_it_wraps(rf):
    request = rf.get("/")

    assert django_request(Request(request)) is django_request(request) is request


def test_drf_spectacular_describes_a_response_with_a_strict_serializer():
    class StrictSerializer(serializers.Serializer):
        name = serializers.CharField()

    schema = HookedSchema()
    schema.view, schema.registry, schema.method, schema.path = APIView(), ComponentRegistry(), "POST", "/"
    schema.view.request, schema.strict_serializers = None, (StrictSerializer,)

    described = schema.describe_response(OpenApiResponse(StrictSerializer, "Bad."), 400, "application/json")

    assert (described["description"], list(described["content"])) == ("Bad.", ["application/json"])
    assert schema.registry.build({})["schemas"]["Strict"]["additionalProperties"] is False


def test_gunicorn_makes_a_method_of_its_worker_the_sigabrt_handler(monkeypatch):
    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    monkeypatch.setattr(signal, "getsignal", handlers.get)
    monkeypatch.setattr(signal, "siginterrupt", lambda *_: None)
    monkeypatch.setattr(signal, "set_wakeup_fd", lambda *_, **__: None)
    worker = SyncWorker(1, os.getppid(), [], None, 30, Config(), None)
    worker.tmp.close()
    worker.pid, worker.PIPE = os.getpid(), (-1, -1)

    assert current_worker() is None
    worker.init_signals()
    assert current_worker() is worker
    assert worker.booted is False


def test_python_runs_the_exit_hook_before_it_joins_its_threads():
    script = """
import threading
from seawall.internals.cpython import register_before_join
hooked = threading.Event()
threading.Thread(target=lambda: print(hooked.wait(10))).start()
register_before_join(hooked.set)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


def test_python_keeps_the_environment_in_a_dict_of_bytes(monkeypatch):
    monkeypatch.setenv("SEAWALL_PROBE", "1")
    assert raw_environment()[b"SEAWALL_PROBE"] == b"1"
    assert raw_environment() == dict(os.environb)
