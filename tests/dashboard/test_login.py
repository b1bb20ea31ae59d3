from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.db import connections
from django.db.models import F
from django.test import Client

from dashboard import login
from dashboard.models import LoginAttempt

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def ana(db):
    return User.objects.create_user("ana", password="right", is_staff=True)


def attempt(name="ana", password="wrong", address="192.0.2.1", **extra):
    form = {"username": name, "password": password, "next": "/admin/"}
    return Client().post("/admin/login/", form, REMOTE_ADDR=address, **extra)


def test_after_five_failures_even_the_right_password_waits_until_the_window_has_passed():
    spellings = ["ana", " ana ", "\uff41na", " " * 999 + "ana", "ana"]
    assert [attempt(name).status_code for name in spellings] == [200] * 5

    refused = attempt(password="right", HTTP_X_FORWARDED_FOR="192.0.2.9")
    assert refused.status_code == 429
    assert "Too many logins have failed" in refused.text
    assert 0 < int(refused["Retry-After"]) <= 300
    assert LoginAttempt.objects.count() == 5
    assert attempt(password="right", address="192.0.2.2").status_code == 302

    LoginAttempt.objects.update(at=F("at") - timedelta(minutes=5))
    assert attempt(password="right").status_code == 302
    assert not LoginAttempt.objects.exists()


def test_a_login_forgives_only_its_own_failures():
    attempt("ben")
    attempt()
    attempt(password="right")
    assert LoginAttempt.objects.count() == 1


@pytest.mark.parametrize(
    ("limit", "guess"),
    [
        ("MAX_FOR_ADDRESS", lambda n: attempt(f"user{n}")),
        ("MAX_FOR_ADDRESS", lambda n: attempt(f"user{n}", address=f"2001:db8::{n}")),
        ("MAX_FOR_ADDRESS", lambda n: attempt(f"user\0{n}", address="")),
        ("MAX_FOR_NAME", lambda n: attempt(address=f"::ffff:192.0.2.{n}")),
    ],
)
def test_many_names_from_one_place_and_one_name_from_many_are_limited(limit, guess, monkeypatch):
    monkeypatch.setattr(login, limit, 3)
    assert [guess(n).status_code for n in range(4)] == [200, 200, 200, 429]


def test_a_password_typed_as_the_name_is_neither_stored_nor_logged(caplog):
    attempt("hunter2")
    assert "A login from 192.0.2.1 failed" in caplog.text
    assert "hunter2" not in caplog.text + str(list(LoginAttempt.objects.values()))


@pytest.mark.django_db(transaction=True)
def test_guesses_sent_side_by_side_get_no_further():
    def guess(_):
        try:
            return attempt().status_code
        finally:
            connections.close_all()

    with ThreadPoolExecutor(12) as threads:
        statuses = list(threads.map(guess, range(24)))
    assert set(statuses) <= {200, 429}
    assert statuses.count(200) <= 5
