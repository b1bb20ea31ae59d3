import hashlib
import json
from datetime import UTC, datetime, timedelta
from io import BytesIO

import pytest
from django.utils import timezone

from jobs.testing import drain
from outbound.testing import Reply
from relay import deliver
from relay.deliveries.timing import NOW, requested_time
from relay.errors import BadHeader
from relay.models import Delivery
from tests.relay.conftest import Caller
from tests.support.waiting import eventually


def test_a_write_is_stored_and_answered_202(ana, upstream):
    response = ana.send(headers={"Accept": "application/xml"})

    delivery = Delivery.objects.get()
    assert (response.status_code, response.json()) == (202, {"id": str(delivery.id), "state": "pending"})
    assert response["Location"] == f"/api/v1/deliveries/{delivery.id}/"
    assert ana.token not in str(list(Delivery.objects.values()))
    assert upstream.calls("/v1/orders") == []


@pytest.mark.parametrize("key", [None, "k"])
def test_storing_a_write_is_one_insert(configure, db, monkeypatch, django_assert_num_queries, key):
    monkeypatch.setattr("relay.deliveries.backlog.TRUSTED_FOR", 600)
    deliver("shop", "POST")  # It counts the backlog.

    with django_assert_num_queries(1) as run:
        deliver("shop", "POST", key=key)

    assert run.captured_queries[0]["sql"].startswith("INSERT")


def test_the_same_key_is_one_delivery_quoted_or_not(ana):
    first, again = (
        ana.send(key="k"),
        ana.send(key='"k"', headers={"Accept": "text/plain", "X-Stainless-Retry-Count": "1"}),
    )

    assert (again.status_code, again.json(), again["Idempotent-Replayed"]) == (202, first.json(), "true")
    assert Delivery.objects.count() == 1


@pytest.mark.parametrize(
    "change",
    [
        {"body": b"[]"},
        {"method": "PUT"},
        {"path": "/relay/shop/orders?x"},
        {"headers": {"If-Match": "*"}},
        {"headers": {"X-Dry-Run": "true"}},
        {"headers": {"Seawall-Order-Key": "a"}},
    ],
)
def test_the_same_key_with_another_request_gets_422(ana, change):
    ana.send(key="k")

    response = ana.send(key="k", **change)

    assert (response.status_code, response.json()["code"]) == (422, "idempotency_key_reused")
    assert Delivery.objects.count() == 1


def test_json_with_its_members_in_another_order_is_the_same_write(ana):
    first, again = (ana.send(key="k", body=body) for body in (b'{"a": 1, "b": 2}', b'{"b":2,"a":1}'))

    assert (again.status_code, again.json()) == (202, first.json())


def test_keys_are_per_caller_and_writes_without_one_are_distinct(ana):
    ben = Caller("ben", groups=["mobile"])

    responses = [ana.send(key="k"), ben.send(key="k"), ana.send(), ana.send()]

    assert len({response.json()["id"] for response in responses}) == 4


@pytest.mark.parametrize("key", ["", '""', "k" * 256, "a\x00", "\xe9"])
def test_a_key_that_cannot_be_used_is_refused_rather_than_ignored(ana, key):
    assert ana.send(key=key).json()["code"] == "idempotency_key_invalid"


def test_the_size_limit_is_the_upstreams_and_not_djangos(ana, configure):
    configure(delivery={"max_body_size": "3MB"})
    limit = 3 * 1024**2

    assert ana.send(body=b"x" * limit).status_code == 202
    refused = ana.send(body=b"x" * (limit + 1))
    assert refused.status_code == 413
    assert str(limit) in refused.json()["detail"]


def test_a_body_that_broke_off_is_not_stored(ana):
    response = ana.generic("POST", "/relay/shop/a", CONTENT_LENGTH="10", **{"wsgi.input": BytesIO(b"half")})

    assert response.json()["code"] == "incomplete_body"
    assert not Delivery.objects.exists()


def test_a_chunked_body_under_wsgi_is_read_or_refused_but_never_stored_empty(ana, configure):
    configure(delivery={"max_body_size": 5})

    def chunked(body, terminated):
        server = {"wsgi.input": BytesIO(body), "wsgi.input_terminated": terminated}
        return ana.generic("POST", "/relay/shop/a", HTTP_TRANSFER_ENCODING="chunked", **server).status_code

    assert [chunked(b"whole", False), chunked(b"too long", True), chunked(b"whole", True)] == [411, 413, 202]
    assert bytes(Delivery.objects.get().body) == b"whole"


def test_a_full_backlog_refuses_new_writes_and_answers_repeats_until_it_has_room(ana, configure, upstream):
    configure(delivery={"max_backlog": 2})
    upstream.script("*", Reply(200))

    responses = [ana.send(key=key) for key in "abca"]

    assert [each.status_code for each in responses] == [202, 202, 503, 202]
    assert (responses[2].json()["code"], responses[2]["Retry-After"]) == ("backlog_full", "30")
    drain()
    eventually(lambda: ana.send(key="c").status_code == 202)


@pytest.mark.parametrize(
    "text",
    [
        "2030-01-31T09:30:00Z",
        " 2030-01-31 10:30+01:00",
        "2030-01-31t09:30",
        "1896082200",
        "Thu, 31 Jan 2030 09:30:00 GMT",
        "31 jan 2030 01:30 -0800",
    ],
)
def test_not_before_is_read_in_each_usual_spelling(text, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    when = requested_time({"seawall-not-before": text}, now=datetime(2030, 1, 1, tzinfo=UTC))

    assert when.not_before == datetime(2030, 1, 31, 9, 30, tzinfo=UTC)


@pytest.mark.parametrize("header", ["Seawall-Delay", "Seawall-Not-Before"])
def test_a_delayed_delivery_is_sent_when_it_is_due(ana, upstream, header):
    upstream.script("*", Reply(200))
    value = "1 Hour" if header == "Seawall-Delay" else (timezone.now() + timedelta(hours=1)).isoformat()

    location = ana.send(key="k", headers={header: value})["Location"]

    assert (drain(ahead="59m"), drain(ahead="61m")) == (0, 1)
    delivery = ana.get(location).json()
    assert (delivery["state"], header in upstream.calls()[0].headers) == ("delivered", False)
    assert datetime.fromisoformat(delivery["due_at"]) > timezone.now() + timedelta(minutes=55)
    assert [ana.send(key="k", headers=sent).status_code for sent in ({header: value}, {})] == [202, 422]


@pytest.mark.parametrize(
    "text",
    [
        "Tue Jan 01 2030 09:00:00 GMT-0800 (Pacific Standard Time)",
        "Jan 1, 2030 9:00 PM",
        "Tue, 01 Jan 2030 09:00:00 CET",
        "Tue, 01 Jan 2030 09:00:00 GMT+1",
        "Tue, 01 Jan 2030 09:00:00",
    ],
)
def test_a_date_that_could_be_misread_is_refused(text):
    with pytest.raises(BadHeader, match="is not a time"):
        requested_time({"seawall-not-before": text}, now=datetime(2030, 1, 1, tzinfo=UTC))


def test_a_time_that_is_past_means_now(ana):
    ana.send(headers={"Seawall-Not-Before": "1970-01-02"})

    assert drain() == 1


def test_a_time_that_cannot_be_used_is_refused_rather_than_ignored(ana):
    bad = [{"Seawall-Delay": text} for text in ["", "soon", "-5", "367d", "9" * 400]]
    times = [
        "",
        "tomorrow",
        "1896082200000",
        "9999-12-31T23:59-23:00",
        "0001-01-01T00:00+01:00",
        "3000-01-01",
    ]
    bad += [{"Seawall-Not-Before": text} for text in times]
    bad += [{"Seawall-Delay": "1", "Seawall-Not-Before": "2020-01-01"}]

    assert [sent for sent in bad if ana.send(headers=sent).json().get("code") != "bad_header"] == []
    assert not Delivery.objects.exists()


def test_a_form_that_was_stored_in_format_1_still_matches_with_any_boundary(ana):
    def upload(boundary, content="a"):
        body = f"--{boundary}\r\n\r\n{content}\r\n--{boundary}--\r\n"
        kind = f"multipart/form-data; boundary={boundary}"
        return ana.generic("POST", "/relay/shop/files", body, kind, headers={"Idempotency-Key": "7"})

    upload("one")
    stored = Delivery.objects.get()
    head = json.dumps(["shop", "POST", "/files", stored.headers, NOW], sort_keys=True, default=str)
    digest = hashlib.sha256(head.encode() + b"\n" + bytes(stored.body)).hexdigest()
    Delivery.objects.update(format=1, fingerprint=digest)

    assert [upload(*it).status_code for it in (["one"], ["two"], ["two", "b"])] == [202, 202, 422]


@pytest.mark.parametrize(
    ("prefer", "forwarded"),
    [("wait=0", None), ("return=minimal, Wait = 0", "return=minimal"), ('wait="0"; a=b, x', "x"), ("x", "x")],
)
def test_the_wait_is_taken_out_of_a_forwarded_prefer(ana, prefer, forwarded):
    assert ana.send(headers={"Prefer": prefer}).status_code == 202
    assert Delivery.objects.get().headers.get("prefer") == forwarded


def test_a_key_that_was_stored_in_format_2_matches_a_repeat_with_the_headers_that_were_left_out(ana):
    sent = {"X-Dry-Run": "true", "User-Agent": "one"}
    ana.send(key="7", headers=sent)
    head = json.dumps(["shop", "POST", "/orders", {"content-type": "application/json"}, NOW], sort_keys=True)
    Delivery.objects.update(format=2, fingerprint=hashlib.sha256(head.encode() + b"\n{}").hexdigest())

    assert [ana.send(key="7", headers=sent, body=body).status_code for body in (b"{}", b"[]")] == [202, 422]
