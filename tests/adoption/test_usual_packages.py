"""One site with Sentry, OpenTelemetry, django-ninja, Channels and a read replica that never catches up."""

import json
import shutil

import pytest
import requests
from websockets.sync.client import connect

from tests.support.databases import migrated_copy
from tests.support.site import Site
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("usual-packages")

SETTINGS = """
    import json
    import sentry_sdk
    from sentry_sdk.transport import Transport
    from project.settings import *

    class ToFile(Transport):
        def capture_envelope(self, envelope):
            with open("sentry", "a") as file:
                for item in envelope.items:
                    file.write(json.dumps([item.type, json.loads(item.get_bytes())]) + "\\n")

    sentry_sdk.init("http://key@127.0.0.1:9/1", transport=ToFile, traces_sample_rate=1)

    class Replicas:
        def db_for_read(self, model, **hints):
            return "replica"
        def db_for_write(self, model, **hints):
            return "default"
        def allow_relation(self, *rows, **hints):
            return True

    DATABASES["replica"] = DATABASES["default"] | {"NAME": "replica.sqlite3"}
    DATABASE_ROUTERS = [Replicas()]
"""
ASGI = """
    from channels.generic.websocket import AsyncWebsocketConsumer
    from channels.routing import URLRouter
    from django.urls import path
    from opentelemetry import trace
    from opentelemetry.instrumentation.django import DjangoInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from inbound import asgi_application

    class Echo(AsyncWebsocketConsumer):
        async def receive(self, text_data):
            await self.send(text_data)

    trace.set_tracer_provider(TracerProvider())
    DjangoInstrumentor().instrument()
    application = asgi_application(websocket=URLRouter([path("echo", Echo.as_asgi())]))
"""
APP = {
    "tasks.py": """
        from jobs import job

        @job(name="billing.note")
        def note() -> None: ...
    """,
    "urls.py": """
        import uuid
        from django.contrib.auth.models import User
        from django.http import HttpResponse
        from django.urls import path
        from ninja import NinjaAPI
        from ninja.security import APIKeyQuery
        from opentelemetry import trace
        from billing.tasks import note
        from cache_app import output_cache
        from inbound import idempotent

        api = NinjaAPI()

        class Who(APIKeyQuery):
            param_name = "who"
            def authenticate(self, request, key):
                return key

        @api.get("/page")
        @output_cache(ttl=60)
        def page(request):
            return {"id": uuid.uuid4()}

        @api.get("/mine", auth=Who())
        @output_cache(ttl=60, vary_by_query=[])
        async def mine(request):
            return {"who": request.auth}

        @api.post("/pay", auth=Who(), response={201: dict})
        @idempotent
        def pay(request, response: HttpResponse):
            response["Receipt"] = "7"
            return 201, {"id": uuid.uuid4()}

        def fail(request):
            raise ValueError(User.objects.count())

        urlpatterns = [
            path("api/", api.urls),
            path("fail", fail),
            path("note", lambda request: HttpResponse(note.using(key="once").enqueue().id)),
            path("span", lambda request: HttpResponse(trace.get_current_span().name)),
        ]
    """,
}


@pytest.fixture(scope="module")
def usual(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("usual")
    with Site(folder, migrated_copy(request, "sqlite", folder)) as site:
        shutil.copy(request.getfixturevalue("migrated_sqlite"), folder / "replica.sqlite3")
        site.add_app("billing", APP)
        site.write("usual_settings.py", SETTINGS)
        site.write("usual_asgi.py", ASGI)
        site.env |= {
            "DJANGO_SETTINGS_MODULE": "usual_settings",
            "PYTHONPATH": f"{site.env['PYTHONPATH']}:{folder}",
        }
        site.celery = site.worker(concurrency=1, wait=False)
        site.server = site.web(application="usual_asgi")
        site.call = lambda method, path, **options: requests.request(
            method, site.server.url + path, timeout=30, **options
        )
        yield site


def sent(site, kind):
    file = site.folder / "sentry"
    lines = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else [])
    return [item for each, item in lines if each == kind]


def roots(site):
    return [span for batch in sent(site, "span") for span in batch["items"] if not span.get("parent_span_id")]


def test_sentry_gets_requests_and_attempts_and_no_polling(usual):
    assert usual.call("GET", "/billing/fail").status_code == 500
    # The replica never has the first job, so the second enqueue must look for it on the primary.
    assert len({usual.call("GET", "/billing/note").text for _ in "12"}) == 1
    [error] = eventually(lambda: [it for it in sent(usual, "event") if "exception" in it], 30)
    assert error["request"]["url"].endswith("/billing/fail")
    wanted = {"/billing/fail", "seawall.billing.note"}
    eventually(lambda: wanted <= {span["name"] for span in roots(usual)}, 60, every=0.2)
    assert [span["name"] for span in roots(usual) if "/" not in span["name"]] == ["seawall.billing.note"]


def test_a_token_works_before_the_replica_has_it(usual):
    token = usual.python("""
        from django.contrib.auth.models import User
        from dashboard import tokens
        User.objects.create(username="olga", is_superuser=True)
        print(tokens.create("olga", actor="test"))
    """)
    assert usual.call("GET", "/api/v1/jobs/", headers={"Authorization": f"Bearer {token}"}).status_code == 200


def test_opentelemetry_has_its_request_span_in_the_view(usual):
    assert usual.call("GET", "/billing/span").text == "GET billing/span"


def test_decorators_work_below_ninjas_and_keep_its_callers_apart(usual):
    assert len({usual.call("GET", "/billing/api/page").json()["id"] for _ in "12"}) == 1
    assert [usual.call("GET", f"/billing/api/mine?who={it}").json()["who"] for it in "ab"] == ["a", "b"]
    paid = [
        usual.call("POST", f"/billing/api/pay?who={it}", headers={"Idempotency-Key": "7"}) for it in "aab"
    ]
    assert {(it.status_code, it.headers["Receipt"]) for it in paid} == {(201, "7")}
    assert paid[0].text == paid[1].text != paid[2].text


def test_channels_serves_websockets_and_the_shutdown_still_arrives(usual):
    """Last, because it stops the server."""
    with connect(f"ws://127.0.0.1:{usual.server.port}/echo", proxy=None) as socket:
        socket.send("hello")
        assert socket.recv(30) == "hello"
    usual.server.stop()
    assert "Application shutdown complete" in usual.server.log
