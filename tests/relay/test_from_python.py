from datetime import datetime
from decimal import Decimal

import pytest
from django.db import transaction

from jobs.testing import Clock, drain
from outbound.testing import Reply
from relay import BacklogFull, KeyReused, Refusal, deliver
from relay.models import Delivery


@pytest.fixture(autouse=True)
def shop(db, configure, upstream):
    upstream.script("*", Reply(200))


def test_a_delivery_joins_the_callers_transaction(upstream):
    with transaction.atomic():
        deliver("shop", "POST", "/orders", json={"lost": True}, order_key="a")
        transaction.set_rollback(True)
    stored = deliver("shop", "put", "orders/é?a=1", json={"price": Decimal("1.50")}, order_key="a")

    drain()

    [call] = upstream.calls()
    assert (call.method, call.target, call.body) == ("PUT", "/v1/orders/%C3%A9?a=1", b'{"price": "1.50"}')
    assert (call.headers["Idempotency-Key"], call.headers["Content-Type"]) == (
        str(stored.id),
        "application/json",
    )


def test_a_key_names_one_delivery_and_a_repeat_leaves_the_transaction_usable(ana):
    first = deliver("shop", "POST", body=b"\xff", key="order-7")

    assert deliver("shop", "POST", body=b"\xff", key="order-7").id == first.id
    with pytest.raises(KeyReused):
        deliver("shop", "POST", body="other", key="order-7")
    assert ana.send(key="order-7").json()["id"] != str(first.id)
    assert Delivery.objects.count() == 2


def test_a_delayed_delivery_waits_for_the_clock():
    deliver("shop", "POST", delay="1h")

    assert drain() == 0
    Clock().advance("1h")
    assert drain() == 1


def test_a_full_backlog_refuses_a_new_write_and_still_answers_a_repeat(configure):
    configure(delivery={"max_backlog": 1})
    first = deliver("shop", "POST", key="a")

    with pytest.raises(BacklogFull):
        deliver("shop", "POST", key="b")
    assert deliver("shop", "POST", key="a").id == first.id


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"upstream": "internal"}, "relay table are: shop"),
        ({"method": "GET"}, "one of POST"),
        ({"path": "/a/../b"}, "segment"),
        ({"json": {}, "body": "x"}, "not both"),
        ({"json": {"a": {1}}}, "cannot be written as JSON"),
        ({"body": {"a": 1}}, "bytes or text"),
        ({"body": b"x" * (1024**2 + 1)}, "max_body_size"),
        ({"headers": {"Cookie": "1"}}, "cannot have the header cookie"),
        ({"headers": {"Authorization": "1"}}, "cannot have the header authorization"),
        ({"headers": {"X Other": "1"}}, "not the name of a header"),
        ({"key": ""}, "1 to 255"),
        ({"key": 7}, "1 to 255"),
        ({"order_key": ""}, "1 to 255"),
        ({"order_key": 7}, "1 to 255"),
        ({"delay": "soon"}, "not a duration"),
        ({"delay": "400d"}, "366 days"),
        ({"not_before": datetime.fromisoformat("2030-01-01")}, "time zone"),
    ],
)
def test_a_write_that_cannot_be_stored_says_why(wrong, message):
    with pytest.raises(Refusal, match=message):
        deliver(**{"upstream": "shop", "method": "POST"} | wrong)

    assert not Delivery.objects.exists()
