"""Races that are too rare to test with real processes, reproduced here one step at a time."""

import math
import time
from contextlib import contextmanager

import pytest
from django.db import OperationalError, transaction

import relay
from relay.deliveries import sender
from relay.deliveries.http_attempt import AttemptResult
from relay.deliveries.sender import Sender
from relay.deliveries.states import Outcome
from relay.models import Attempt

pytestmark = pytest.mark.django_db

QUEUES = ["default"]
ACCEPTED = AttemptResult(Outcome.ACCEPTED, status=200)


def store(count=1):
    return [relay.deliver("shop", "POST") for _ in range(count)]


def test_two_commits_in_doubt_leave_no_mark_behind(configure, monkeypatch):
    @contextmanager
    def commit_and_lose_the_reply(**_):
        with transaction.atomic():
            yield
        raise OperationalError

    one = Sender("one")
    one.step(QUEUES)
    [delivery] = store()
    with monkeypatch.context() as patch:
        patch.setattr(sender, "bounded_transaction", commit_and_lose_the_reply)
        for _ in range(2):
            with pytest.raises(OperationalError):
                one.step(QUEUES)

    [claim] = one.step(QUEUES)

    assert (claim.delivery, claim.number, Attempt.objects.count()) == (delivery, 1, 1)


def test_after_a_timeout_all_senders_make_one_call_until_any_gets_an_answer(configure):
    one, two = Sender("one"), Sender("two")
    store()
    [claim] = one.step(QUEUES)
    store(10)
    one.finished(claim, AttemptResult(Outcome.UNCERTAIN))
    [probe] = one.step(QUEUES)
    assert two.step(QUEUES) == []

    one.finished(probe, ACCEPTED)

    assert (len(one.step(QUEUES)), len(two.step(QUEUES))) == (2, 2)


def test_a_sender_looks_again_when_the_rate_allows_and_not_only_at_its_next_poll(configure, settings):
    configure(delivery={"rate": "1/m"})
    settings.SEAWALL = settings.SEAWALL | {"jobs": {"poll_every": 600, "sweep_every": 600, "lease": 6000}}
    one = Sender("one")
    store(2)
    one.finished(*one.step(QUEUES), ACCEPTED)
    one._renew_at = math.inf

    assert one.step(QUEUES) == []
    assert 30 < one.next_step_at - time.monotonic() < 90
