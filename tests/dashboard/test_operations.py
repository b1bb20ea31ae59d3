"""The admin's pages for upstreams, the cache and the audit record."""

import re
from html import unescape

import pytest
from django.contrib.auth.models import Permission, User

from cache_app import data_cache
from outbound import operations
from seawall.models import AuditRecord

pytestmark = pytest.mark.django_db

API, CACHE, AUDIT = (
    "/admin/seawall_outbound/upstream/api/",
    "/admin/seawall_cache/cache/",
    "/admin/seawall/auditrecord/",
)
FAULT = {"action": "fault", "status": "503", "rate": " 30 %", "duration": "10 Minutes"}


@pytest.fixture(autouse=True)
def _upstreams(settings):
    api = {"url": "http://127.0.0.1:9", "headers": {"X-Api-Key": "hunter2"}}
    settings.SEAWALL = {"upstreams": {"api": api | {"allow_faults": True}, "bank": api}}


def recorded():
    return [(each.actor, each.action, each.target) for each in AuditRecord.objects.order_by("id")]


def confirm(client, url, data):
    """Post, check that only a question came of it, and answer yes."""
    before = recorded()
    page = client.post(url, data).text
    assert ("Yes, " in page, recorded()) == (True, before)
    hidden = dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page))
    answer = {name: unescape(value) for name, value in hidden.items()} | {"confirmed": "yes"}
    return client.post(url, answer, follow=True).text


def test_an_operator_steers_a_breaker_and_is_recorded(redis, admin_client):
    assert "hunter2" not in confirm(admin_client, API, {"action": "open"})
    assert "forced-open" in admin_client.get("/admin/seawall_outbound/upstream/").text
    for action, mode in (("observe", "observe-only"), ("reset", "automatic")):
        admin_client.post(API, {"action": action})
        assert operations.upstream("api")["mode"] == mode
    assert recorded() == [("admin", f"upstreams.{action}", "api") for action in ("open", "observe", "reset")]
    assert admin_client.post(API, {"action": "explode"}).status_code == 400
    assert admin_client.get(API.replace("api", "gone")).status_code == 404


def test_an_operator_injects_and_ends_a_fault(admin_client):
    assert "Status 503 on 30% of attempts" in confirm(admin_client, API, FAULT)
    assert 540 < operations.upstream("api")["fault_ends_in"] <= 600
    admin_client.post(API, {"action": "clear"})
    assert operations.upstream("api")["fault"] is None
    assert [action for _, action, _ in recorded()] == ["faults.set", "faults.clear"]


def test_a_fault_that_cannot_be_is_explained_and_keeps_what_was_typed(admin_client):
    for url, change, why in [
        (API, {"status": ""}, "Choose at least one"),
        (API, {"duration": "soon"}, "is not a duration"),
        (API, {"duration": "2 days"}, "24 hours at most."),
        (API, {"latency": "5s..1s"}, "runs backwards"),
        (API.replace("api", "bank"), {}, "Faults are not allowed"),
    ]:
        page = admin_client.post(url, FAULT | change | {"confirmed": "yes"}).text
        assert why in "".join(re.findall(r'class="error(?:list|note).*?</(?:ul|p)>', page, re.DOTALL))
        assert 'value=" 30 %"' in page
    assert recorded() == []


@pytest.mark.django_db(transaction=True)
def test_an_operator_looks_into_the_cache_and_empties_it(redis, admin_client):
    for key in "abcd":
        data_cache.set(key, "hunter2", tags=[f'<{key}>, "x"'])

    def left():
        return "".join(key for key in "abcd" if data_cache.get(key))

    page = admin_client.get(CACHE, {"key": " a "}).text
    assert ("fresh, for another" in page, "&lt;a&gt;" in page, "hunter2" in page) == (True, True, False)
    confirm(admin_client, f"{CACHE}?key=a", {"action": "delete"})
    assert left() == "bcd"
    assert "up to 200" in admin_client.post(CACHE, {"action": "invalidate", "tags": "x" * 201}).text
    confirm(admin_client, CACHE, {"action": "invalidate", "tags": ' <b>, "x" \r\n\r\n<c>, "x"'})
    assert left() == "d"
    assert "Cleared the cache" in confirm(admin_client, CACHE, {"action": "clear"})
    assert left() == ""
    assert [action for _, action, _ in recorded()] == ["cache.delete", "cache.invalidate", "cache.clear"]


def test_without_redis_an_invalidation_is_reported_and_recorded_as_partial(admin_client):
    page = admin_client.post(CACHE, {"action": "invalidate", "tags": "prices", "confirmed": "yes"}).text
    assert ("Only this process" in page, "prices</textarea>" in page) == (True, True)
    assert recorded() == [("admin", "cache.invalidate", "(Redis did not answer) prices")]
    assert "Redis does not answer" in admin_client.get(CACHE, {"key": "a"}).text


def test_looking_and_acting_are_separate_permissions(redis, client):
    user = User.objects.create_user("ada", is_staff=True)
    client.force_login(user)
    assert [client.get(url).status_code for url in (API, CACHE, AUDIT)] == [403] * 3
    user.user_permissions.set(Permission.objects.filter(codename__in=["view_upstream", "view_cache"]))
    for url, action in ((API, "open"), (CACHE, "clear")):
        page = client.get(url)
        assert (page.status_code, 'name="action"' in page.text) == (200, False)
        assert client.post(url, {"action": action, "confirmed": "yes"}).status_code == 403
    assert recorded() == []


def test_the_audit_record_can_be_searched_and_filtered_but_not_changed(admin_client):
    assert "Nothing is recorded yet" in admin_client.get(AUDIT).text
    operations.force_open("api", "ada")
    operations.reset("bank", "bob")

    def targets(**query):
        return re.findall(r'field-target">(\w+)', admin_client.get(AUDIT, query).text)

    assert [targets(), targets(actor="ada"), targets(q="RESET")] == [["bank", "api"], ["api"], ["bank"]]
    assert admin_client.post(f"{AUDIT}{AuditRecord.objects.first().id}/delete/").status_code == 403
