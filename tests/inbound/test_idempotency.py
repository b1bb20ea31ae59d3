import json
from contextlib import suppress
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Group, User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import IntegrityError, OperationalError, connection, transaction
from django.http import HttpResponse, StreamingHttpResponse
from django.test import Client
from django.test.client import encode_multipart
from django.urls import path
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st
from rest_framework.response import Response
from rest_framework.views import APIView

from inbound import deadline, idempotent
from inbound.idempotency import keys
from inbound.models import IdempotencyKey
from seawall import cancellation
from seawall.http import idempotency_keys

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.urls(__name__)]


def record():
    return Group.objects.create(name=f"payment {Group.objects.count() + 1}").name


def pay(request):
    response = HttpResponse(
        record(), status=int(request.GET.get("status", 201)), headers={"Location": "/paid"}
    )
    response.set_cookie("secret", "hunter2")
    return response


async def async_pay(request):
    return HttpResponse((await Group.objects.acreate(name="payment 1")).name, status=201)


@idempotent
class Api(APIView):
    def post(self, request):
        return Response([record(), sorted(request.data)], status=201)


def careless(request):
    """Fine outside a transaction. Inside one, the caught error undoes the first write too."""
    name = record()
    with suppress(IntegrityError):
        Group.objects.create(name=name)
    return HttpResponse(status=int(request.GET.get("status", 201)))


class Partner:
    is_authenticated = True


urlpatterns = [
    path("careless", idempotent(careless)),
    path("pay", idempotent(pay)),
    path("atomic", transaction.atomic(idempotent(pay))),
    path("async", idempotent(async_pay)),
    path("api", Api.as_view()),
    path("required", idempotent(required=True, keep="1h")(pay)),
    path("tenant", idempotent(caller=lambda request: request.headers["X-Tenant"])(pay)),
    path("reading", idempotent(lambda request: pay(request) if request.headers["X-Tenant"] else None)),
    path("failing", idempotent(lambda request: record() / 0)),
    path("slow", deadline(0.3)(idempotent(lambda request: record() and cancellation.sleep(60)))),
    path("stream", idempotent(lambda request: StreamingHttpResponse([record()]))),
]


def post(url="/pay", key="k", body='{"cents": 1}', client=None, **headers):
    headers |= {"Idempotency-Key": key} if key is not None else {}
    return (client or Client()).post(url, body, content_type="application/json", headers=headers)


@pytest.mark.parametrize("url", ["/pay", "/atomic", "/async", "/api", "/pay?status=402"])
def test_a_repeat_gets_the_stored_response_and_does_nothing(url):
    first, repeat = post(url), post(url)
    assert (repeat.status_code, repeat.content) == (first.status_code, first.content)
    assert [repeat.get(it) for it in ("Location", "Content-Type")] == [
        first.get(it) for it in ("Location", "Content-Type")
    ]
    assert (first.get("Idempotent-Replayed"), repeat["Idempotent-Replayed"]) == (None, "true")
    assert Group.objects.count() == 1


def test_the_row_holds_neither_the_key_nor_cookies():
    post(key="hunter2", Authorization="hunter2")
    assert "hunter2" not in str(IdempotencyKey.objects.values().get())


def test_the_response_is_encrypted_and_is_never_made_again_for_want_of_its_key(settings):
    assert post().content == b"payment 1"
    row = str(IdempotencyKey.objects.values().get())
    assert ("payment 1" in row, "/paid" in row) == (False, False)
    old, settings.SECRET_KEY = settings.SECRET_KEY, "another"
    assert post().status_code == 410
    settings.SECRET_KEY_FALLBACKS = [old]
    assert (post().content, Group.objects.count()) == (b"payment 1", 1)


def test_a_guessed_body_cannot_be_checked_against_the_row_without_its_key():
    post(key="one"), post(key="two")
    assert len(set(IdempotencyKey.objects.values_list("fingerprint"))) == 2


@pytest.mark.parametrize("change", [{"body": '{"cents": 2}'}, {"url": "/pay?to=other"}, {"url": "/required"}])
def test_the_same_key_with_another_request_gets_422(change):
    post()
    assert (post(**change).status_code, Group.objects.count()) == (422, 1)


@pytest.mark.parametrize("url", ["/pay", "/api"])
def test_a_form_is_the_same_request_whatever_its_boundary(client, url):
    def send(boundary, content):
        body = encode_multipart(boundary, {"note": "a", "file": SimpleUploadedFile("a.txt", content)})
        kind = f"multipart/form-data; boundary={boundary}"
        return client.generic("POST", url, body, kind, headers={"Idempotency-Key": "k"}).status_code

    assert [send("one", b"1"), send("two", b"1"), send("one", b"2")] == [201, 201, 422]
    assert Group.objects.count() == 1


@pytest.mark.parametrize(("header", "value"), [("X-Auth-Token", "{}"), ("Cookie", "jwt={}")])
def test_callers_with_any_kind_of_credential_have_keys_of_their_own(header, value):
    answers = [post(key="order-7", **{header: value.format(name)}).content for name in "abab"]
    assert answers == [b"payment 1", b"payment 2"] * 2


def test_a_header_that_was_read_keeps_one_tenants_receipt_from_another():
    def send(tenant, retry):
        return post("/reading", x_tenant=tenant, x_retry_count=retry, x_request_id=retry, user_agent=retry)

    assert [send("a", retry).content for retry in "01"] == [b"payment 1"] * 2
    refusal = send("b", "0")
    assert (refusal.status_code, "another X-Tenant header" in refusal.json()["detail"]) == (422, True)


def test_json_is_the_same_request_whatever_the_order_of_its_members():
    bodies = ['{"a": 1, "b": {"c": "é", "d": [1, 2]}}', '{"b":{"d":[1,2],"c":"\\u00e9"},"a":1}']
    bodies.append('{"a": 1, "b": {"c": "é", "d": [2, 1]}}')
    assert [post(body=body).status_code for body in bodies] == [201, 201, 422]
    assert Group.objects.count() == 1


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["1", "number", "object"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["number", "object"]), inner),
    max_leaves=4,
)


@given(JSON, JSON)
def test_two_json_bodies_compare_equal_only_if_they_say_the_same(one, other):
    def comparable(value, **options):
        return idempotency_keys.comparable(json.dumps(value, **options).encode(), "application/json")

    assert comparable(one) == comparable(one, sort_keys=True, indent=2)
    is_same = json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
    assert (comparable(one) == comparable(other)) == is_same


def test_amounts_that_a_float_cannot_tell_apart_are_different_requests():
    assert [post(body=f'{{"amount": 1.0000000000000000{last}}}').status_code for last in "12"] == [201, 422]


def test_a_key_that_the_last_release_stored_still_matches():
    """Commit 3bb0045 wrote this row for the same request."""
    row = {
        "digest": "424d4b0dc3dfd0c5ce809144716727730f39a0b71010c1cc094305e9e627ceb3",
        "fingerprint": "ee458e1b9e0bde7d063b190bf37e2e3f873930fded0b129ad4ea6ea0230e205c",
    }
    expires_at = timezone.now() + timedelta(hours=1)
    IdempotencyKey.objects.create(**row, version=1, status=201, body=b"receipt", expires_at=expires_at)
    assert post(body='{"b": 1, "a": 2}', x_auth_token="t").content == b"receipt"
    assert post(body='{"b": 2, "a": 2}', x_auth_token="t").status_code == 422
    assert Group.objects.count() == 0


def test_keys_are_per_caller():
    clients = [Client(), Client()]
    for number, client in enumerate(clients):
        client.force_login(User.objects.create(username=str(number)))
    for _ in range(2):
        seen = [post(client=client) for client in clients]
        seen += [
            post(),
            post(Authorization="a"),
            post("/tenant", x_tenant="a"),
            post("/tenant", x_tenant="b"),
        ]
        assert [it.content.decode() for it in seen] == [f"payment {number}" for number in range(1, 7)]


def test_a_user_that_has_no_name_is_known_by_its_credentials(rf):
    def send(token):
        requests.append(rf.post("/", headers={"Idempotency-Key": "k", "Authorization": token}))
        requests[-1].user = Partner()
        return idempotent(pay)(requests[-1]).content

    requests = []
    assert [send("a"), send("b"), send("a")] == [b"payment 1", b"payment 2", b"payment 1"]


def test_a_caller_is_known_by_its_primary_key_and_never_by_its_address_in_memory(rf):
    def send(caller):
        return idempotent(caller=lambda request: caller)(pay)(rf.post("/", headers={"Idempotency-Key": "k"}))

    namesakes = [("eu", Group(pk=pk, name="Acme")) for pk in (1, 2, 1)]
    assert [send(it).content for it in namesakes] == [b"payment 1", b"payment 2", b"payment 1"]
    assert send(SimpleNamespace(pk=7)).content == b"payment 3"
    with pytest.raises(TypeError, match="Partner"):
        send(Partner())


def test_a_success_whose_writes_were_undone_is_not_reported_as_one():
    with pytest.raises(transaction.TransactionManagementError, match="transaction.atomic"):
        post("/careless")
    assert (post("/careless?status=409").status_code, Group.objects.count()) == (409, 0)


def test_a_failure_to_prune_does_not_undo_the_requests_own_transaction(rf):
    def refuse_pruning(execute, sql, *rest):
        if sql.startswith("DELETE") and '"expires_at" <=' in sql:
            raise OperationalError("deadlock detected")
        return execute(sql, *rest)

    IdempotencyKey.objects.create(digest="old", expires_at=timezone.now())
    with connection.execute_wrapper(refuse_pruning):
        transaction.atomic(idempotent(pay))(rf.post("/", headers={"Idempotency-Key": "k"}))
    assert (Group.objects.count(), IdempotencyKey.objects.count()) == (1, 2)


@pytest.mark.parametrize("url", ["/failing", "/slow", "/pay?status=503", "/pay?status=429"])
def test_a_request_that_fails_leaves_no_effect_and_frees_its_key(url):
    assert post(url, client=Client(raise_request_exception=False)).status_code in (429, 500, 503, 504)
    assert (Group.objects.count(), IdempotencyKey.objects.count()) == (0, 0)
    assert post().status_code == 201


@pytest.mark.parametrize("url", ["/stream", "/pay"])
def test_a_response_that_cannot_be_kept_still_stops_a_repeat(settings, url):
    settings.SEAWALL = {"server": {"idempotency": {"max_response_size": 3}}}
    first, repeat = post(url), post(url)
    assert (repeat.status_code, repeat.json()["original_status"]) == (410, first.status_code)
    assert Group.objects.count() == 1


def test_without_a_key_a_write_passes_unless_one_is_required_and_a_read_always_does(client):
    assert [post(key=None).status_code for _ in range(2)] == [201, 201]
    assert post("/required", key=None).status_code == 400
    assert client.get("/required").status_code == 201
    assert not IdempotencyKey.objects.exists()


@pytest.mark.parametrize("key", ["", '""', "k" * 256, "é"])
def test_an_unusable_key_gets_400(key):
    assert (post(key=key).json()["code"], Group.objects.count()) == ("idempotency_key_invalid", 0)


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1, max_size=255))
def test_a_quoted_key_is_the_same_key(key):
    assert idempotency_keys.parse(' "' + key.replace("\\", "\\\\").replace('"', '\\"') + '" ') == key


def test_a_key_expires_and_later_requests_prune_expired_rows_in_batches(monkeypatch):
    monkeypatch.setattr(keys, "PRUNE_BATCH", 2)
    for key in "abcd":
        post("/required", key)
    assert IdempotencyKey.objects.first().expires_at - timezone.now() == pytest.approx(
        timedelta(hours=1), abs=timedelta(minutes=1)
    )
    IdempotencyKey.objects.update(expires_at=timezone.now())
    monkeypatch.setattr(keys.time, "monotonic", lambda real=keys.time.monotonic: real() + keys.PRUNE_EVERY)
    assert post("/required", "a").content == b"payment 5"
    assert IdempotencyKey.objects.count() == 2
    post("/required", "e")
    assert not IdempotencyKey.objects.filter(expires_at__lte=timezone.now()).exists()
