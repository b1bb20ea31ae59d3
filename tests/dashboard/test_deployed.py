"""Telemetry and the home page on one real site: uvicorn, gunicorn, a worker and Chromium."""

import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families
from selenium.webdriver import ActionChains, Keys

from outbound.testing import Reply, Upstream
from tests.support.browser import chromium, emulate
from tests.support.databases import migrated_copy
from tests.support.servers import CHECKOUT
from tests.support.site import Site
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("dashboard")

APP = {
    "__init__.py": """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

        exporter = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda it: it.to_json(None) + "\\n")
        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(SimpleSpanProcessor(exporter))
    """,
    "tasks.py": """
        from jobs import Fail, job
        from outbound import session

        @job(name="billing.notify")
        def notify(path: str) -> None:
            session("api").get(path, params={"key": "hunter2"})

        @job(name="billing.doomed")
        def doomed() -> None:
            raise Fail("never")
    """,
    "urls.py": """
        from django.http import HttpResponse
        from django.urls import path
        from billing.tasks import doomed, notify
        from cache_app import output_cache

        def order(request, name):
            return HttpResponse(notify.enqueue(f"/{name}").id)

        urlpatterns = [
            path("order/<name>", order),
            path("doom", lambda request: HttpResponse(doomed.enqueue().id)),
            path("teapot", lambda request: HttpResponse(status=418)),
            path("public", output_cache(ttl=600, public=True)(lambda request: HttpResponse())),
        ]
    """,
}


@pytest.fixture(scope="module")
def deployed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    with Upstream() as upstream, Site(folder, migrated_copy(request, "sqlite", folder)) as site:
        upstream.script("*", Reply(200))
        site.upstream = upstream
        site.add_app("billing", APP)
        site.configure(f"""
            telemetry.opentelemetry = true
            jobs.flower_url = "http://127.0.0.1:5555/"
            redis = {{ timeout = 5, news_within = 5 }}
            upstreams.api = {{ url = "{upstream.url}", relay.callers = ["ada"] }}
        """)
        site.env["SEAWALL_LOG_FORMAT"] = " JSON"
        create = """
            from django.contrib.auth.models import User
            from django.core.management import call_command
            User.objects.create_superuser("ada", password="correct horse")
            call_command("token", "create", "prometheus", "--operator")
        """
        with ThreadPoolExecutor() as pool:
            token = pool.submit(site.python, create)
            site.celery = site.worker(concurrency=1, wait=False)
            site.wsgi = site.web(server="gunicorn", wait=False)
            site.asgi = site.web()
        site.token = token.result()
        site.wsgi.wait_until(lambda: "Booting worker" in site.wsgi.log)
        site.celery.wait_for_log(r"@\S+ ready\.")
        yield site


def get(web, path, **headers):
    return requests.get(web.url + path, headers=headers, timeout=60)


def json_lines(text):
    return [json.loads(line) for line in text.split("\n")[:-1] if line.startswith("{")]


def scrape(site, web):
    response = get(web, "/metrics", Authorization=f"Bearer {site.token}")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    return [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]


def value(samples, metric, **labels):
    return sum(it.value for it in samples if it.name == metric and labels.items() <= it.labels.items())


@pytest.mark.parametrize("server", ["asgi", "wsgi"])
def test_one_id_and_one_trace_follow_a_request_to_its_job_and_its_call(deployed, server):
    trace_id, request_id = uuid.uuid4().hex, f"order-7-{server}"
    sent = {
        "X-Request-ID": request_id,
        "traceparent": f"00-{trace_id}-{'a' * 16}-01",
        "tracestate": "a=b,c=d",
    }
    response = get(getattr(deployed, server), f"/billing/order/{server}", baggage="user=hunter2", **sent)
    assert response.headers["X-Request-ID"] == request_id

    def spans():
        found = [it for it in json_lines((deployed.folder / "spans").read_text()) if trace_id in str(it)]
        return len(found) == 3 and {span["name"]: span for span in found}

    spans = eventually(spans, 30)
    chain = [spans[name] for name in ("GET /billing/order/<name>", "billing.notify", "GET api")]
    ids = [span["context"]["span_id"] for span in chain]
    assert [span["parent_id"] for span in chain] == ["0x" + "a" * 16, *ids[:2]]
    assert "hunter2" not in str(spans)
    (call,) = deployed.upstream.calls(f"/{server}")
    passed_on = {name: call.headers[name] for name in [*sent, "baggage"]}
    assert passed_on == sent | {"traceparent": f"00-{trace_id}-{ids[2][2:]}-01", "baggage": None}

    (line,) = [line for line in json_lines(deployed.celery.log) if line.get("request_id") == request_id]
    assert (line["event"], line["fields"]["outcome"], line["trace_id"]) == (
        "outbound.attempted",
        "200",
        trace_id,
    )
    job = get(deployed.asgi, f"/api/v1/jobs/{response.text}/", Authorization=f"Bearer {deployed.token}")
    assert job.json()["request_id"] == request_id


def test_a_request_without_a_usable_id_gets_its_own_and_no_cache_repeats_it(deployed):
    offers = [{}, {"X-Request-ID": 'a" b'}, {"X-Request-ID": "a" * 129}, {"traceparent": "00-nonsense"}]
    ids = [
        get(web, "/billing/none", **offer).headers["X-Request-ID"]
        for web in (deployed.asgi, deployed.wsgi)
        for offer in offers
    ]
    assert len({each for each in ids if re.fullmatch("[0-9a-f]{32}", each)}) == 8

    def answered_in_front():
        response = get(deployed.asgi, "/billing/public")
        return "detail=public" in response.headers["Cache-Status"] and response

    assert "X-Request-ID" not in eventually(answered_in_front).headers
    assert value(scrape(deployed, deployed.asgi), "seawall_front_answered_total", app="cache_app") == 1
    assert all(line.startswith("{") for line in deployed.asgi.log.splitlines())


def test_any_process_reports_the_counts_of_all_and_the_alerts_name_real_metrics(deployed):
    for web, count in ((deployed.asgi, 3), (deployed.wsgi, 4)):
        for _ in range(count):
            get(web, "/billing/teapot")
    get(deployed.asgi, "/billing/order/metrics")

    def complete(web):
        samples = scrape(deployed, web)
        ran = value(samples, "seawall_jobs_ran_seconds_count", name="billing.notify")
        teapots = value(samples, "seawall_inbound_answered_total", status="418")
        return (
            teapots == 7
            and 0 < ran == value(samples, "seawall_jobs_enqueued_total", name="billing.notify")
            and samples
        )

    eventually(lambda: complete(deployed.wsgi), 30, every=0.3)
    samples = eventually(lambda: complete(deployed.asgi), 30, every=0.3)
    buckets = [it.value for it in samples if it.name == "seawall_inbound_answered_seconds_bucket"]
    assert (buckets, buckets[-1]) == (sorted(buckets), value(samples, "seawall_inbound_answered_total"))
    assert value(samples, "seawall_processes", role="worker") == 1
    named = set(re.findall(r"seawall_\w+", (CHECKOUT / "docs/alerts.yml").read_text()))
    absent = {"seawall_inbound_refused_total", "seawall_overload_permits"}  # Nothing was refused or limited.
    absent |= {"seawall_webhooks_refused_total", "seawall_webhooks_received_total"}  # It has no source.
    assert named - {it.name for it in samples} == absent


def test_the_home_page_in_a_browser(deployed):
    """Last, because it ends Redis and then the server."""
    web = deployed.asgi
    with chromium() as browser:

        def text(selector):
            return browser.execute_script(
                "return document.querySelector(arguments[0])?.innerText ?? ''", selector
            )

        def press(*keys):
            ActionChains(browser).send_keys(*keys).perform()

        def tab_to(words):
            for _ in range(60):
                press(Keys.TAB)
                if words in text(":focus"):
                    return browser.switch_to.active_element
            raise AssertionError(f"The keyboard cannot reach {words!r}.")

        def refresh_quickly():
            browser.execute_script(
                "live.dataset.every = 0.2; document.dispatchEvent(new Event('visibilitychange'))"
            )

        browser.get(f"{web.url}/admin/")
        browser.find_element("name", "username").send_keys("ada", Keys.TAB, "correct horse", Keys.ENTER)
        eventually(lambda: "1 thing needs attention" in text("h1"), 30)
        assert "No beat is running" in text("#troubles")
        assert browser.find_element("css selector", "#chart-requests .calm").size["height"] > 0
        assert (
            browser.find_element("css selector", "#panel-workers .flower").get_attribute("href")
            == "http://127.0.0.1:5555/workers"
        )

        # New trouble appears by itself, and what has the focus keeps it.
        focused = tab_to("beat check")
        refresh_quickly()
        doomed = get(web, "/billing/doom").text
        eventually(lambda: "1 job failed" in text("#troubles"), 30)
        assert (browser.switch_to.active_element, browser.title[:3]) == (focused, "(2)")

        colours = set()
        for width, scheme in ((1400, "light"), (340, "dark")):
            emulate(browser, width=width, scheme=scheme)
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
            colours.add(browser.find_element("id", "figure-health").value_of_css_property("background-color"))
        assert len(colours) == 2
        loaded = browser.execute_script(
            "return performance.getEntriesByType('resource').map(each => each.name)"
        )
        assert {url[: len(web.url)] for url in loaded} == {web.url}

        for page, words in (
            (f"job/{doomed}/change/", "never"),
            ("job/", "billing.doomed"),
            ("queue/", "default"),
        ):
            browser.get(f"{web.url}/admin/seawall_jobs/{page}")
            assert words in text("main")
            assert browser.execute_script("return document.documentElement.scrollWidth") <= 340

        # An operation, by keyboard alone.
        browser.get(f"{web.url}/admin/seawall_outbound/upstream/api/")
        for button, then in (("Open", "Open the circuit of api?"), ("Yes, open it", "forced-open")):
            tab_to(button)
            press(Keys.ENTER)
            eventually(lambda then=then: then in text("main"), 30)
        browser.get(f"{web.url}/admin/?span=hour")
        assert re.search(r"upstreams.open api\s+ada", text("#panel-actions"))
        assert [each for each in browser.get_log("browser") if "favicon" not in each["message"]] == []

        refresh_quickly()
        deployed.redis.kill()
        eventually(lambda: "kept in Redis" in text("#history") and "redis check" in text("#troubles"), 30)
        assert "1 job failed" in text("#troubles")
        web.kill()
        eventually(lambda: "out of date" in text("#stale"), 30)
