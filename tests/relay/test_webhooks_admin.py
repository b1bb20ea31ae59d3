import re
from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from dashboard.panels import upstreams
from jobs import Fail, job
from jobs.definition.registry import registry
from jobs.models import Job, PausedQueue
from jobs.testing import drain
from outbound.testing import Reply
from relay import health_checks, webhooks
from relay.deliveries import panel as deliveries
from relay.models import TO_ENDPOINTS, Attempt, Delivery, Endpoint, Webhook
from relay.webhooks import overview
from seawall.health_checks import CheckFailed
from seawall.models import AuditRecord
from seawall.panels import Level
from seawall.telemetry.series import Counts
from tests.relay.test_admin import PAGE as DELIVERIES
from tests.relay.test_admin import confirm

pytestmark = pytest.mark.django_db

RECEIVED, ENDPOINTS = "/admin/seawall_relay/webhook/", "/admin/seawall_relay/endpoint/"


@pytest.fixture(autouse=True)
def site(settings, upstream):
    @job(name="admin_test.handle")
    def handle(id):
        if webhooks.received(id).type == "bad":
            raise Fail("No.")

    upstream.script("*", Reply(200))
    sources = {"partner": {"verify": "none", "job": "admin_test.handle"}}
    settings.SEAWALL = {"webhooks": {"sources": sources, "endpoints": {"allow_networks": ["127.0.0.0/8"]}}}
    yield
    registry.pop("admin_test.handle")


@pytest.fixture
def endpoint(upstream):
    return webhooks.subscribe(owner="customer:7", url=f"{upstream.url}/private-path")


def receive(client, type, id, **body):
    client.post("/webhooks/partner", {"type": type} | body, "application/json", headers={"webhook-id": id})
    return Webhook.objects.get(provider_id=id)


def publish():
    return webhooks.publish("invoice.paid", {}, owner="customer:7")


def page_of(endpoint):
    return f"{ENDPOINTS}{endpoint.id}/change/"


def act(client, endpoint, verb, answer="", **form):
    return client.post(page_of(endpoint), {"action": verb, "confirmed": answer} | form, follow=True)


def test_received_webhooks_are_found_without_loading_their_bodies(admin_client):
    good, bad = receive(admin_client, "good", "evt_1"), receive(admin_client, "bad", "evt_2")
    drain()
    for query, found in [
        ({"source": "partner"}, [bad, good]),
        ({"source": "other"}, []),
        ({"state": "succeeded"}, [good]),
        ({"state": "failed"}, [bad]),
        ({"type": "bad"}, [bad]),
        ({"provider_id": "evt_1"}, [good]),
        *(({"q": text}, [good]) for text in ("evt_1", "GOO", good.id)),
    ]:
        with CaptureQueriesContext(connection) as queries:
            assert admin_client.get(RECEIVED, query).context["cl"].result_list == found
        assert not any("stored_body" in each["sql"] for each in queries)


def test_a_webhooks_page_has_the_start_of_its_body_as_text_and_links_to_its_job(admin_client):
    webhook = receive(admin_client, "good", "evt_1", text="<script>x" + "a" * 300_000 + "the end")
    page = admin_client.get(f"{RECEIVED}{webhook.id}/change/").text
    assert "&lt;script&gt;x" in page
    assert "the end" not in page
    assert "webhook-id: evt_1" in page
    assert f"/job/{webhook.job_id}/change/" in page
    assert admin_client.get(f"{RECEIVED}{webhook.id}/body/?download").content == webhook.body


def test_a_replay_asks_first_and_says_why_it_is_refused(admin_client, settings):
    webhook = receive(admin_client, "good", "evt_1")
    drain()
    question = admin_client.post(RECEIVED, {"action": "replay", "_selected_action": webhook.id})
    assert ("handled twice" in question.text, Job.objects.count()) == (True, 1)
    assert "1 webhook replayed" in confirm(admin_client, RECEIVED, question, "yes")
    assert (Job.objects.count(), AuditRecord.objects.get().action) == (2, "webhooks.replay")

    question = admin_client.post(RECEIVED, {"action": "replay", "_selected_action": webhook.id})
    assert "still being handled" in confirm(admin_client, RECEIVED, question, "yes")

    drain()
    settings.SEAWALL, url = {}, f"{RECEIVED}{webhook.id}/change/"
    assert "no longer has the source" in confirm(
        admin_client, url, admin_client.post(url, {"action": "replay"}), "yes"
    )


def test_an_endpoint_is_added_and_changed_and_a_refusal_is_a_form_error(admin_client, upstream):
    form = {"owner": "customer:7", "url": "ftp://example.com", "types": "a.*, b"}
    assert list(admin_client.post(f"{ENDPOINTS}add/", form).context["form"].errors) == ["url"]
    admin_client.post(f"{ENDPOINTS}add/", form | {"url": f"{upstream.url}/in"})
    endpoint = Endpoint.objects.get(owner="customer:7", stored_types="a.* b")

    admin_client.post(f"{ENDPOINTS}{endpoint.id}/edit/", {"owner": "other", "url": "", "types": "c"})

    changed = Endpoint.objects.get(owner="customer:7", stored_types="c")
    assert (changed.url, changed.secret) == (f"{upstream.url}/in", endpoint.secret)
    for text, found in [("customer:7", [endpoint]), ("CUST", [endpoint]), ("customer:8", [])]:
        assert admin_client.get(ENDPOINTS, {"q": text}).context["cl"].result_list == found


def test_an_operator_tests_resends_disables_enables_and_deletes(admin_client, endpoint, upstream):
    act(admin_client, endpoint, "test")
    assert drain() == 1
    assert "The endpoint answered 200" in admin_client.get(page_of(endpoint)).text
    act(admin_client, endpoint, "resend", message=Delivery.objects.get().id)
    assert drain() == 1
    assert "Yes, disable" in act(admin_client, endpoint, "disable").text
    assert Endpoint.objects.get().is_enabled
    act(admin_client, endpoint, "disable", "yes")
    publish()
    assert "Enable it first" in act(admin_client, endpoint, "test").text
    assert "1 missed message" in act(admin_client, endpoint, "send-missed", "yes").text
    assert (drain(), len(upstream.calls())) == (1, 3)
    assert "is deleted" in act(admin_client, endpoint, "delete", "yes").text
    assert (Endpoint.objects.count(), AuditRecord.objects.count()) == (0, 5)


def test_a_secret_is_shown_only_to_an_operator_who_asks(admin_client, client, endpoint):
    pages = [act(admin_client, endpoint, "rotate-secret", "0s").text]
    secret = Endpoint.objects.get().secret
    shown = act(admin_client, endpoint, "show-secret")
    assert (secret != endpoint.secret, secret in shown.text) == (True, True)
    assert "no-store" in shown["Cache-Control"]
    pages += [
        admin_client.get(it).text for it in (ENDPOINTS, page_of(endpoint), f"{ENDPOINTS}{endpoint.id}/edit/")
    ]
    pages.append(str([*AuditRecord.objects.values(), *LogEntry.objects.values()]))
    assert not any(secret in page or "private-path" in page for page in pages)

    viewer = User.objects.create_user("viewer", is_staff=True)
    viewer.user_permissions.add(Permission.objects.get(codename="view_endpoint"))
    client.force_login(viewer)
    page = client.get(page_of(endpoint))
    assert re.findall(r'role="group" aria-label="(\w+)"', page.text) == ["Webhooks"]
    refused = [act(client, endpoint, "show-secret"), client.get(f"{ENDPOINTS}add/"), client.get(RECEIVED)]
    assert [each.status_code for each in refused] == [403] * 3


def test_the_menu_groups_every_page_under_a_heading(admin_client):
    menu = admin_client.get(ENDPOINTS).text.partition('class="seawall-menu"')[2].partition("</nav>")[0]
    groups = re.findall(r'aria-label="(\w+)">\s*<span(.*?)</div>', menu, re.DOTALL)
    counts = {heading: links.count("<a ") for heading, links in groups}
    assert counts == {"Traffic": 4, "Webhooks": 2, "Work": 3, "Access": 3, "Site": 3}
    assert re.findall(r'aria-current="page">(\w+)', menu) == ["Endpoints"]


def test_an_endpoint_that_cannot_be_decrypted_is_trouble_and_breaks_no_page(
    client, admin_user, endpoint, settings
):
    former, settings.SECRET_KEY = settings.SECRET_KEY, "another key"
    client.force_login(admin_user)
    assert "unreadable" in client.get(ENDPOINTS).text
    for verb, answer in [("show-secret", ""), ("rotate-secret", "1d")]:
        assert "Nothing has changed" in act(client, endpoint, verb, answer).text
    form = {"url": "https://example.com/", "types": "*"}
    assert "SECRET_KEY_FALLBACKS" in client.post(f"{ENDPOINTS}{endpoint.id}/edit/", form).text
    assert [it.text for it in overview.panel(None).troubles] == ["1 webhook endpoint cannot be decrypted"]
    settings.SECRET_KEY_FALLBACKS = [former]
    assert overview.panel(None).troubles == []


@pytest.mark.parametrize(
    ("stored", "why", "refused", "cause"),
    [
        (0, "bad_signature", 3, "their signatures do not match"),
        (0, "bad_signature", 2, None),
        (100, "no_signature", 30, None),
        (100, "not_stored", 3, "they cannot be stored"),
    ],
)
def test_a_source_that_keeps_being_refused_is_trouble(stored, why, refused, cause):
    counts = {"webhooks.received|source=partner|result=stored": stored}
    found = overview.panel(Counts(counts | {f"webhooks.refused|source=partner|why={why}": refused}))
    assert [it.text.partition("because ")[2] for it in found.troubles] == ([cause] if cause else [])


@pytest.mark.parametrize(
    ("minutes", "troubles"),
    [("good bad bad bad", 1), ("bad bad bad good", 0), ("good unsigned unsigned unsigned", 0)],
)
def test_a_quiet_source_is_trouble_once_its_latest_signatures_were_wrong(monkeypatch, minutes, troubles):
    names = {
        "good": "webhooks.received|source=partner|result=stored",
        "bad": "webhooks.refused|source=partner|why=bad_signature",
        "unsigned": "webhooks.refused|source=partner|why=no_signature",
    }
    monkeypatch.setattr(overview, "_past_hour", lambda: [Counts({names[it]: 1}) for it in minutes.split()])
    assert len(overview.panel(Counts({})).troubles) == troubles


def test_calls_to_endpoints_stay_out_of_the_chart_of_upstreams():
    counts = Counts({f"outbound.attempted|upstream={it}|outcome=500": 1 for it in (TO_ENDPOINTS, "shop")})
    assert [layer.read(counts) for layer in upstreams.panel(None).charts[0].layers] == [0, 0, 1]


def test_a_dead_endpoint_is_not_the_operators_trouble(admin_client, endpoint, upstream, monkeypatch):
    monkeypatch.setattr(overview, "why_unserved", lambda queue: "")
    upstream.script("*", Reply(500))
    webhooks.disable(webhooks.subscribe(owner="customer:7", url=upstream.url).id)
    for _ in range(12):
        publish()
    drain()
    Delivery.objects.update(due_at=timezone.now() - timedelta(hours=2))
    before = set(Delivery.objects.values_list("id", "state", "awaits_recovery"))
    assert {it[1:] for it in before} == {("failed", False), ("pending", False), ("pending", True)}

    theirs, ours = deliveries.panel(None), overview.panel(None)
    assert (theirs.troubles, theirs.rows, theirs.gauges, ours.troubles) == ([], [], [], [])
    assert [(it.value < 3600, it.labels) for it in ours.gauges] == [(True, {})] * 2
    health_checks.deliveries()
    assert "(webhooks)" not in admin_client.get("/admin/seawall_relay/backlog/").text
    assert "Open. It has been failing" in admin_client.get(page_of(endpoint)).text
    assert admin_client.get(DELIVERIES).context["cl"].result_list == []
    ids = [it[0] for it in before]
    for verb in ("cancel", "replay"):
        admin_client.post(DELIVERIES, {"action": verb, "_selected_action": ids, "confirmed": "yes"})
        admin_client.post(f"{DELIVERIES}{ids[0]}/change/", {"action": verb, "confirmed": "yes"})
    assert set(Delivery.objects.values_list("id", "state", "awaits_recovery")) == before


def test_due_messages_that_no_worker_sends_are_trouble(endpoint, monkeypatch):
    publish()
    assert overview.panel(None).troubles == []
    Delivery.objects.update(run_at=timezone.now() - timedelta(minutes=2))
    assert "No worker is running" in overview.panel(None).troubles[0].advice
    monkeypatch.setattr(overview, "why_unserved", lambda queue: "")
    with pytest.raises(CheckFailed, match="no worker sends them"):
        health_checks.deliveries()
    attempt = Attempt.objects.create(delivery=Delivery.objects.get(), number=1, outcome="rejected")
    assert overview.panel(None).troubles == []  # A worker is at work, however its calls end.
    attempt.delete()
    PausedQueue.objects.create(name="default")
    assert [it.level for it in overview.panel(None).troubles] == [Level.NOTICE]
    health_checks.deliveries()
