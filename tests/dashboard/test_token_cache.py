import time
from io import StringIO
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.core.management import call_command
from django.db import transaction
from rest_framework.exceptions import AuthenticationFailed

from dashboard import token_cache as store
from dashboard import tokens
from dashboard.access_changes import publish_retrier
from dashboard.authentication import BearerAuthentication
from dashboard.models import Token
from dashboard.token_cache import token_cache
from seawall.identities import identity_of, recognise
from seawall.operators import is_operator
from seawall.redis import RedisDown, pubsub
from tests.support.peer import Peer
from tests.support.waiting import eventually

pytestmark = pytest.mark.django_db(transaction=True)


def user_of(secret):
    try:
        return BearerAuthentication().authenticate(
            SimpleNamespace(META={"HTTP_AUTHORIZATION": f"Bearer {secret}"})
        )[0]
    except AuthenticationFailed:
        return None


def warm(secret):
    eventually(lambda: user_of(secret) and recognise(f"Bearer {secret}"))


@pytest.fixture
def secret():
    return tokens.create("ana", actor="test", operator=True, groups=["mobile"])


@pytest.fixture
def clock(monkeypatch):
    """Moves the store's clocks on. Nothing here depends on how fast the test runs."""
    clock = SimpleNamespace(now=1000.0)
    clock.monotonic, clock.time = lambda: clock.now, lambda: time.time() + clock.now - 1000
    monkeypatch.setattr(store, "time", clock)
    token_cache.reset()
    yield clock
    token_cache.reset()


def test_a_cached_token_costs_no_query_for_its_user_groups_or_permissions(
    secret, clock, django_assert_num_queries
):
    assert recognise(f"Bearer {secret}") is None
    user_of(secret).first_name = "changed by one request"
    with django_assert_num_queries(0):
        user = user_of(secret)
        assert (user.username, user.first_name, is_operator(user)) == ("ana", "", True)
        assert identity_of(user).groups == {"mobile"}
        assert recognise(f"bearer  {secret}") == identity_of(user)
        assert recognise(f"Bearer {secret[:-1]}") is recognise("Bearer \ud800") is recognise("") is None


@pytest.mark.parametrize(("pubsub_lag", "trusted_for"), [(None, 1), (0, 30), (5, 1)])
def test_it_is_trusted_for_a_second_without_pubsub_and_for_thirty_with(
    secret, clock, pubsub_lag, trusted_for
):
    def after(seconds):
        clock.now = 1000 + seconds
        if pubsub_lag is not None:
            token_cache()._pubsub = SimpleNamespace(current_until=clock.now - pubsub_lag + 0.1)
        return user_of(secret)

    assert after(0)
    User.objects.update(is_active=False)  # It sends no signal.
    assert after(trusted_for * 0.8)
    assert not after(trusted_for)


def test_a_cached_token_still_expires(clock):
    secret = tokens.create("ana", actor="test", lifetime=600)
    assert user_of(secret)
    clock.time = lambda: time.time() + 600
    assert not user_of(secret)


def test_a_change_during_the_read_keeps_its_result_out(secret, clock, monkeypatch):
    def read_then_revoke(*arguments, read=store._read):
        cached = read(*arguments)
        Token.objects.all().delete()
        return cached

    monkeypatch.setattr(store, "_read", read_then_revoke)
    assert user_of(secret)
    assert not user_of(secret)


def test_the_cache_is_bounded(clock, monkeypatch):
    monkeypatch.setattr(store, "MAX_TOKENS", 2)
    secrets = [tokens.create(name, actor="test") for name in "abc"]
    assert all(map(user_of, secrets))
    assert [bool(recognise(f"Bearer {secret}")) for secret in secrets] == [False, True, True]


def test_an_invalidation_is_published_after_the_commit_and_is_sent_again_if_it_could_not(
    secret, redis, monkeypatch
):
    sent, failures = [], [RedisDown(), RedisDown()]

    def publish(topic, payload):
        if failures and sent:
            raise failures.pop()
        sent.append(payload)

    monkeypatch.setattr(pubsub(), "publish", publish)
    with transaction.atomic():
        User.objects.get().save()
        assert not sent
    assert sent == [b"%d" % User.objects.get().pk]
    Group.objects.get().delete()
    eventually(lambda: sent[1:] == [b""] and not publish_retrier().waiting)


CHANGES = {
    "Token.objects.filter(user=user).delete()": None,
    "user.delete()": None,
    "user.is_active = False; user.save()": None,
    "user.groups.clear()": (False, False),
    "group.user_set.remove(user)": (False, False),
    "group.delete()": (False, False),
    "group.name += '2'; group.save()": (False, True),
    "group.permissions.clear()": (True, False),
}
PEER_APPS = ["seawall", "dashboard", "knox", "django.contrib.auth", "django.contrib.contenttypes"]


def test_a_change_in_another_process_arrives_within_a_second_with_or_without_redis(own_redis, settings):
    def seen(secret):
        user = user_of(secret)
        return user and (user.username in identity_of(user).groups, is_operator(user))

    def change_each(prefix):
        secrets = []
        for name in (f"{prefix}{number}" for number in range(len(CHANGES))):
            secrets.append(tokens.create(name, actor="test", groups=[name]))
            Group.objects.get(name=name).permissions.add(Permission.objects.get(codename="operate"))
        for number, (change, expected) in enumerate(CHANGES.items()):
            warm(secrets[number])
            assert seen(secrets[number]) == (True, True)
            name = f"{prefix}{number}"
            peer.ask(f"user, group = User.objects.get(username={name!r}), Group.objects.get(name={name!r})")
            peer.ask(f"{change}; None")
            if prefix == "up":  # One at a time, or one invalidation could hide the lack of another.
                eventually(lambda: seen(secrets[number]) == expected, 10)  # noqa: B023
        time.sleep(1)  # The promised bound. A slow machine only makes it longer.
        assert [seen(secret) for secret in secrets] == list(CHANGES.values())

    database = f"sqlite:///{settings.DATABASES['default']['TEST']['NAME']}"
    with Peer(own_redis.url, database_url=database, apps=PEER_APPS) as peer:
        peer.ask("from django.contrib.auth.models import *; from dashboard.models import Token")
        change_each("up")
        own_redis.freeze()
        change_each("frozen")
        own_redis.kill()
        change_each("down")

    tokens.create("ana", actor="test")
    warning = StringIO()
    call_command("token", "revoke", "ana", stdout=StringIO(), stderr=warning)
    assert "Redis did not answer" in warning.getvalue()
