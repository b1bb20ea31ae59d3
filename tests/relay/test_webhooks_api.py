"""Endpoints, messages and received webhooks, by the REST API and by the command."""

import json
from io import StringIO
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from standardwebhooks import Webhook as Verifier

from jobs import Fail, job
from jobs.definition.registry import registry
from jobs.models import Job
from jobs.testing import drain
from outbound.testing import Reply
from relay import webhooks
from relay.models import Delivery, Endpoint, Message
from relay.webhooks import retention
from seawall.models import AuditRecord
from tests.relay.conftest import Caller, states

pytestmark = pytest.mark.django_db

API = "/api/v1/webhooks/"
PAID = {"owner": "c7", "type": "invoice.paid", "data": {"id": 9}}


@pytest.fixture(autouse=True)
def site_settings(settings, upstream):
    upstream.script("*", Reply(200))
    endpoints = {"allow_networks": ["127.0.0.0/8"], "publishers": ["pat", "group:web"], "max_size": 1000}
    sources = {"partner": {"verify": "none", "job": "hooks.handle"}}
    settings.SEAWALL = {"webhooks": {"endpoints": endpoints, "sources": sources}}


@pytest.fixture
def pat():
    return Caller("pat")


@pytest.fixture
def endpoint(upstream):
    return webhooks.subscribe(owner="c7", url=f"{upstream.url}/hook?token=hush")


def send(caller, path, body=None, method="POST", **options):
    data = "" if body is None else json.dumps(body)
    return caller.generic(method, API + path, data, "application/json", **options)


def problem(response):
    return response.status_code, response.json()["code"]


def command(*arguments, name="webhooks"):
    out = StringIO()
    call_command(name, *map(str, arguments), stdout=out, stderr=StringIO())
    return json.loads(out.getvalue()) if "--json" in arguments else out.getvalue()


def routes_of(endpoint):
    one = f"endpoints/{endpoint.id}/"
    message = f"{one}messages/{webhooks.publish('a', 1, owner='c7').id}/"
    posts = [one + verb for verb in ("rotate-secret/", "test/", "disable/", "enable/")]
    return [
        *(("GET", path) for path in (one, f"{one}messages/", message)),
        *(("POST", path) for path in (f"{message}resend/", *posts)),
        *((method, one) for method in ("PATCH", "DELETE")),
    ]


def test_a_settings_page_subscribes_tests_reads_attempts_and_resends(pat, upstream):
    upstream.script("/hook", Reply(500, body=b"oops"), Reply(200))
    created = send(pat, "endpoints/?owner=c7", {"url": f"{upstream.url}/hook", "types": ["invoice.*"]})
    one = f"endpoints/{created.json()['id']}/"
    message = f"{one}messages/{send(pat, f'{one}test/').json()['id']}/"
    drain()
    assert send(pat, f"{message}resend/").json()["state"] == "pending"
    drain()

    shown = pat.get(API + message).json()
    assert [(each["status"], each["answer"]) for each in shown["attempts"]] == [(500, "oops"), (200, "")]
    call = upstream.calls()[1]
    assert Verifier(created.json()["secret"]).verify(call.body, dict(call.headers)) == shown["body"]
    assert (call.headers["webhook-id"], shown["state"]) == (shown["id"], "delivered")
    changed = send(pat, one, {"description": "Books"}, "PATCH").json()
    assert (changed["description"], changed["types"]) == ("Books", ["invoice.*"])
    assert send(pat, one, method="DELETE").status_code == 204
    assert problem(send(pat, f"{message}resend/")) == (404, "not_found")
    assert not AuditRecord.objects.filter(actor="pat").exists()


def test_only_publishers_and_operators_get_in(client, endpoint, olga, pat):
    others = [("GET", "endpoints/"), ("POST", "endpoints/"), ("POST", "messages/"), ("GET", "received/")]
    strangers = [client, Caller("ana"), Caller("web")]
    for method, path in routes_of(endpoint) + others:
        assert [send(it, path, method=method).status_code for it in strangers] == [401, 403, 403], path
    for caller in (olga, pat, Caller("ben", groups=["web"])):
        assert len(caller.get(f"{API}endpoints/").json()["results"]) == 1
    for path in ("received/", f"received/{uuid4()}/", f"received/{uuid4()}/body/"):
        assert pat.get(API + path).status_code == 403
    assert send(pat, f"received/{uuid4()}/replay/").status_code == 403


def test_a_pinned_request_reaches_only_its_owner(pat, endpoint, upstream):
    other = webhooks.subscribe(owner="c8", url=upstream.url)
    for method, path in routes_of(endpoint):
        assert problem(send(pat, f"{path}?owner=c8", method=method)) == (404, "not_found"), path
        if "messages/0" in path:
            through_its_own = path.replace(str(endpoint.id), str(other.id))
            assert send(pat, f"{through_its_own}?owner=c8", method=method).status_code == 404
        for slip in ("owner=", "owner=%20", "ownr=c8", "owner=c8&owner=c7"):
            assert problem(send(pat, f"{path}?{slip}", method=method)) == (400, "invalid"), (path, slip)
        assert send(pat, f"{path}?owner=c7", method=method).status_code < 300, path
    webhooks.subscribe(owner="c7", url=upstream.url)
    assert [it["owner"] for it in pat.get(f"{API}endpoints/?owner=c8").json()["results"]] == ["c8"]
    assert problem(send(pat, "messages/?owner=c8", PAID)) == (400, "invalid")
    assert problem(send(pat, "endpoints/?owner=c8", {"owner": "c7", "url": upstream.url})) == (400, "invalid")


def test_a_secret_is_shown_once_and_neither_cached_nor_audited(olga, upstream, caplog):
    caplog.set_level("DEBUG")
    created = send(olga, "endpoints/", {"owner": "c7", "url": f"{upstream.url}/hush"})
    one = f"endpoints/{created.json()['id']}/"
    rotated = send(olga, f"{one}rotate-secret/", {"overlap": 0})
    changed = send(olga, one, {"url": f"{upstream.url}/hush2"}, "PATCH")
    assert created.json()["secret"] != rotated.json()["secret"] == Endpoint.objects.get().secret
    assert {it["Cache-Control"] for it in (created, rotated, changed)} == {"no-store"}
    assert "whsec_" not in changed.text + olga.get(API + one).text
    records = AuditRecord.objects.filter(actor="olga").order_by("id")
    assert [it.action.removeprefix("endpoints.") for it in records] == ["create", "rotate-secret", "change"]
    rest = olga.get(f"{API}endpoints/").text + str(list(records.values())) + caplog.text
    assert not any(word in rest for word in ("whsec_", "hush"))


def test_a_key_publishes_once_from_the_body_or_the_header(pat, endpoint):
    header = {"headers": {"Idempotency-Key": '"k"'}}
    first, again = send(pat, "messages/", PAID | {"key": "k"}), send(pat, "messages/", PAID, **header)
    assert (first.status_code, again.status_code, again.json()) == (201, 200, first.json())
    assert problem(send(pat, "messages/", PAID | {"data": None}, **header)) == (422, "idempotency_key_reused")
    assert problem(send(pat, "messages/", PAID | {"key": "other"}, **header)) == (400, "invalid")
    assert send(pat, "messages/", PAID, headers={"Idempotency-Key": ""}).status_code == 400
    assert (first.json()["endpoint_count"], drain()) == (1, 1)


@pytest.mark.parametrize(
    ("path", "body", "status", "word"),
    [
        ("messages/", PAID | {"data": "x" * 1001}, 413, "max_size"),
        ("messages/", PAID | {"data": "x" * 100_000}, 413, "bytes"),
        ("messages/", PAID | {"type": "two words"}, 400, "type"),
        ("messages/", {"type": "a", "data": 1}, 400, "`owner` is required"),
        ("endpoints/", {"owner": "c7", "url": "hooks"}, 400, "url"),
        ("endpoints/", {"owner": "c7", "url": "x" * 2001}, 400, "url"),
        ("endpoints/", {"owner": "c7", "url": "http://127.0.0.1", "secret": "mine"}, 400, "secret"),
        (f"endpoints/{'0' * 8}-0000-0000-0000-{'0' * 12}/rotate-secret/", {"overlap": "x"}, 400, "overlap"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(pat, path, body, status, word):
    response = send(pat, path, body)
    assert (response.status_code, word in response.json()["detail"]) == (status, True)
    assert (Endpoint.objects.count(), Message.objects.count()) == (0, 0)


def test_a_disabled_endpoint_is_sent_nothing_until_it_is_enabled(pat, endpoint):
    one = f"endpoints/{endpoint.id}/"
    assert not send(pat, f"{one}disable/").json()["enabled"]
    resend = f"{one}messages/{send(pat, 'messages/', PAID).json()['id']}/resend/"
    assert {problem(send(pat, path)) for path in (resend, f"{one}test/")} == {(409, "endpoint_disabled")}
    assert send(pat, f"{one}enable/", {"send_missed": True}).json()["enabled"]
    assert states() == ["pending"]
    Delivery.objects.update(state="running")
    assert problem(send(pat, resend)) == (409, "wrong_state")


def test_an_unreadable_endpoint_can_be_seen_and_deleted(settings, endpoint):
    settings.SECRET_KEY = "another"
    pat, one = Caller("pat"), f"endpoints/{endpoint.id}/"
    assert pat.get(API + one).json()["url"] is None
    refused = [send(pat, one + verb) for verb in ("rotate-secret/", "test/")]
    refused.append(send(pat, one, {"url": "http://127.0.0.1"}, "PATCH"))
    assert set(map(problem, refused)) == {(409, "endpoint_unreadable")}
    assert send(pat, one, method="DELETE").status_code == 204


def test_messages_in_mixed_states_are_paged_by_age_both_ways(pat, endpoint):
    ids = [str(webhooks.publish("a", number, owner="c7").id) for number in range(7)][::-1]
    Delivery.objects.filter(message_id__in=ids[::3]).update(state="failed")
    Delivery.objects.filter(message_id=ids[1]).update(awaits_recovery=True)
    url = f"{API}endpoints/{endpoint.id}/messages/"
    pages = [pat.get(f"{url}?limit=2").json()]
    for _ in range(3):
        pages.append(pat.get(pages[-1]["next"]).json())
    assert ([it["id"] for page in pages for it in page["results"]], pages[-1]["next"]) == (ids, None)
    assert pat.get(pages[-1]["previous"]).json()["results"] == pages[-2]["results"]
    assert [it["id"] for it in pat.get(f"{url}?state=FAILED").json()["results"]] == ids[::3]


def test_the_deliveries_interfaces_neither_show_nor_touch_messages(olga, pat, endpoint):
    for state in ("pending", "failed"):
        Delivery.objects.filter(message_id=webhooks.publish("a", 1, owner="c7").id).update(state=state)
    before = list(Delivery.objects.values())
    ids, url = [str(row["id"]) for row in before], "/api/v1/deliveries/"
    for caller in (olga, pat):
        assert caller.get(url).json()["results"] == []
        assert caller.get(f"{url}{ids[0]}/").status_code == 404
    for verb in ("cancel", "replay", "send-now"):
        assert {olga.post(f"{url}{id}/{verb}/").status_code for id in ids} == {404}
        for body in ({"ids": ids}, {"filter": {"upstream": "(webhooks)"}}):
            assert olga.post(f"{url}{verb}/", body, "application/json").json()["changed"] == 0
        assert command(verb, "--since", "1h", "--json", name="deliveries")["changed"] == 0
    assert command("list", "--json", name="deliveries") == []
    assert olga.post("/api/v1/backlogs/(webhooks)/pause/").status_code == 404
    assert list(Delivery.objects.values()) == before


@pytest.fixture
def receive(client):
    @job(name="hooks.handle")
    def handle(id: str):
        if webhooks.received(id).type == "bad":
            raise Fail("No.")

    def receive(type):
        client.post("/webhooks/partner", {"type": type}, "application/json", headers={"webhook-id": type})

    yield receive
    registry.pop("hooks.handle")


def test_received_webhooks_are_searched_read_and_replayed(olga, receive, settings):
    def found(query):
        return [it["type"] for it in olga.get(f"{API}received/?{query}").json()["results"]]

    receive("good"), receive("bad"), drain(), receive("new")
    for _ in range(2):
        assert [found(f"state={it}") for it in ("succeeded", "failed", "pending")] == [
            ["good"],
            ["bad"],
            ["new"],
        ]
        retention.prune(timezone.now())
        Job.objects.exclude(finished_at=None).delete()
    assert [found(it) for it in ("type=bad", "provider_id=new", "source=other")] == [["bad"], ["new"], []]

    new, bad, good = [f"received/{it['id']}/" for it in command("list", "--json")]
    assert olga.get(API + bad).json()["body"] == olga.get(f"{API}{bad}body/").text == '{"type": "bad"}'
    assert send(olga, f"{bad}replay/").json()["state"] == "pending"
    assert {problem(send(olga, f"{it}replay/")) for it in (bad, new)} == {(409, "wrong_state")}
    assert (drain(), AuditRecord.objects.filter(action="webhooks.replay").count()) == (2, 1)
    settings.SEAWALL = {}
    assert problem(send(olga, f"{good}replay/")) == (409, "conflict")


@pytest.mark.parametrize(
    ("path", "index"),
    [
        ("received/?source=partner", "seawall_webhook_list_source"),
        ("received/?type=paid", "seawall_webhook_list_type"),
        ("received/?provider_id=7", "seawall_webhook_id"),
        ("received/?state=failed", "seawall_webhook_unhandled"),
        ("endpoints/?owner=c7", "seawall_endpoint_owner"),
        ("endpoints/{}/messages/?state=failed", "seawall_delivery_endpoint"),
    ],
)
def test_lists_use_an_index_and_read_no_body(olga, endpoint, path, index):
    with CaptureQueriesContext(connection) as queries:
        assert olga.get(API + path.format(endpoint.id)).status_code == 200
    listed = [it["sql"] for it in queries if "seawall_relay" in it["sql"]]
    with connection.cursor() as cursor:
        assert index in str(cursor.execute(f"EXPLAIN QUERY PLAN {listed[-1]}").fetchall())
    assert "body" not in str(listed)


def test_the_command_does_the_same(upstream, receive):
    id = command("subscribe", "c7", upstream.url, "--types", "invoice.*", "--json")["id"]
    assert "whsec_" in command("rotate-secret", id, "--overlap", "1h")
    assert "Books" in command("change", id, "--description", "Books")
    command("disable", id)
    message = command("publish", "c7", "invoice.paid", '{"id": 9}', "--json")["id"]
    with pytest.raises(CommandError, match="is disabled"):
        command("resend", id, message)
    command("enable", id, "--send-missed"), command("test", id), receive("good"), drain()
    assert command("messages", id).count("delivered") == 2
    assert "accepted" in command("message", id, message)
    assert id in command("endpoints", "--owner", "c7")
    assert command("endpoints", "--owner", "", "--json") == []
    webhook = command("list", "--source", "partner").split()[6]
    assert '{"type": "good"}' in command("show", webhook)
    assert command("replay", webhook, "--json")["state"] == "pending"
    command("unsubscribe", id)
    with pytest.raises(CommandError, match="no endpoint"):
        command("endpoint", id)


def test_a_bad_id_gets_a_problem_document(olga):
    for path in ("endpoints/7/", f"endpoints/{uuid4()}/messages/7/", "received/7/", f"received/{uuid4()}/"):
        assert problem(olga.get(API + path)) == (404, "not_found")
