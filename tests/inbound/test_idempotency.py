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
