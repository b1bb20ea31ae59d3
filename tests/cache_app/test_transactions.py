import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.db import connections, transaction

from cache_app import cached, data_cache, invalidate_on_change
from cache_app.data import transactions
from tests.cache_app.conftest import Loader
from tests.support.peer import Peer

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("redis")]


def elsewhere(key):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(data_cache.get, key).result()


class Rollback(Exception):
    pass


WRITES = {
    "set": (lambda: data_cache.set("k", "new"), "new"),
    "async set": (lambda: async_to_sync(data_cache.aset)("k", "new"), "new"),
    "delete": (lambda: data_cache.delete("k"), None),
    "expire": (lambda: data_cache.expire("k"), None),
    "invalidate": (lambda: data_cache.invalidate("t"), None),
    "clear": (data_cache.clear, None),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_shows_in_its_own_transaction_at_once_and_to_others_at_commit(name):
    write, after = WRITES[name]
    data_cache.set("k", "old", tags=["t"])
    with transaction.atomic():
        write()
        assert (data_cache.get("k"), elsewhere("k")) == (after, "old")
    assert (data_cache.get("k"), elsewhere("k")) == (after, after)
    assert not transactions.pending


@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_undone_with_its_savepoint(name):
    data_cache.set("k", "old", tags=["t"])
    with transaction.atomic():
        data_cache.set("kept", 1)
        with suppress(Rollback), transaction.atomic():
            WRITES[name][0]()
            data_cache.get("k")
            raise Rollback
        assert data_cache.get("k") == "old"
    assert (elsewhere("k"), elsewhere("kept")) == ("old", 1)


LOADS = {
    "one": lambda load: data_cache.get_or_set("k", load, tags=["t"]),
    "async": lambda load: async_to_sync(data_cache.aget_or_set)("k", load, tags=["t"]),
    "bulk": lambda load: data_cache.get_or_set_many(["k"], lambda keys: {"k": load()}, tags=["t"])["k"],
}


@pytest.mark.parametrize("name", LOADS)
@pytest.mark.parametrize("commits", [True, False])
def test_a_value_loaded_from_uncommitted_data_is_shared_only_once_it_commits(name, commits):
    load = Loader()
    with suppress(Rollback), transaction.atomic():
        Group.objects.create(name="uncommitted")
        assert (LOADS[name](load), LOADS[name](load), elsewhere("k")) == ("v1", "v1", None)
        if not commits:
            raise Rollback
    assert elsewhere("k") == ("v1" if commits else None)


def test_a_value_that_its_own_transaction_then_invalidates_is_loaded_again_and_not_kept():
    load = Loader()
    with transaction.atomic():
        LOADS["one"](load)
        data_cache.invalidate("t")
        assert LOADS["one"](load) == "v2"
        data_cache.invalidate("t")
    assert elsewhere("k") is None


def test_saving_or_deleting_a_row_invalidates_its_old_and_new_tags_at_commit(own_watches):
    invalidate_on_change(Group, "groups", "group:{name}", lambda group: [f"id:{group.pk}"])
    group = Group.objects.create(name="a")
    tags = ["groups", "group:a", "group:b", f"id:{group.pk}", "group:other"]
    for tag in tags:
        data_cache.set(tag, 1, tags=[tag])
    with transaction.atomic():
        group.name = "b"
        group.save()
        assert [elsewhere(tag) for tag in tags] == [1] * 5
    assert [elsewhere(tag) for tag in tags] == [None] * 4 + [1]
    data_cache.set("k", 1, tags=[f"id:{group.pk}"])
    Group.objects.all().delete()
    assert elsewhere("k") is None


def test_on_postgresql_a_transaction_shares_its_loads_until_it_writes(redis_server, postgres_server):
    with Peer(redis_server.url, database_url=postgres_server.create_database()) as peer:
        peer.ask(
            """
            from django.db import connection, transaction
            from cache_app import data_cache
            run = lambda sql: connection.cursor().execute(sql) and None
            run("CREATE TABLE t (n int)")
            run("CREATE FUNCTION sly() RETURNS int AS 'INSERT INTO t VALUES (1) RETURNING n' LANGUAGE sql")
            block = transaction.atomic()
            block.__enter__()
            data_cache.get_or_set("before", lambda: 1)
            data_cache.get_or_set("writing", lambda: run("SELECT sly()") or 2)
            data_cache.get_or_set("after", lambda: 3)
            """
        )
        assert [data_cache.get(key) for key in ("before", "writing", "after")] == [1, None, None]
        peer.ask(
            """
            block.__exit__(None, None, None)
            with transaction.atomic():
                run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                data_cache.get_or_set("snapshot", lambda: 4)
            """
        )
        assert [data_cache.get(key) for key in ("writing", "after", "snapshot")] == [2, 3, None]


@pytest.mark.parametrize("how", ["set", "load", "bulk"])
def test_changing_a_value_before_the_commit_does_not_change_what_is_stored(how):
    value = ["shared"]
    with transaction.atomic():
        if how == "set":
            data_cache.set("k", value)
        elif how == "load":
            data_cache.get_or_set("k", lambda: value)
        else:
            data_cache.get_or_set_many(["k"], lambda _: {"k": value})
        value.append("private")
    data_cache.get("another")  # Until a call sees that the transaction is over, reads pass memory by.
    assert elsewhere("k") == ["shared"]


def test_async_callers_still_hit_memory_after_a_transaction_has_used_the_cache():
    with transaction.atomic():
        data_cache.set("k", 1)
    assert asyncio.run(data_cache.afetch("k", Loader())).source == "memory"
    assert not transactions.pending


def test_a_queryset_from_an_async_call_is_read_in_its_context_and_leaves_no_connection(settings):
    tenant, used = ContextVar("tenant", default=None), []

    class Router:
        def db_for_read(self, model, **hints):
            used.append((tenant.get(), connections["default"]))

    async def main():
        tenant.set("a")
        await data_cache.aget_or_set("k", Group.objects.all)
        await data_cache.aset("j", Group.objects.all())

    settings.DATABASE_ROUTERS = [Router()]
    asyncio.run(main())
    assert {(name, connection.connection) for name, connection in used} == {("a", None)}


@pytest.mark.usefixtures("own_watches")
def test_deleting_a_row_that_was_loaded_in_part_invalidates_its_tags():
    invalidate_on_change(Group, "group:{name}")
    Group.objects.create(name="a")
    data_cache.set("k", 1, tags=["group:a"])
    Group.objects.only("id").get().delete()
    assert data_cache.get("k") is None


@pytest.mark.usefixtures("own_watches")
@pytest.mark.parametrize("name", ["", "x" * 150])
def test_a_row_whose_tag_is_empty_or_too_long_is_still_saved_and_invalidates(name):
    invalidate_on_change(Group, "{name}{name}", lambda row: None)
    load = Loader()
    read = cached(tags=["{name}{name}"])(lambda name: load())
    read(name)
    Group.objects.create(name=name)
    assert read(name) == ("v2" if name else "v1")


def test_on_postgresql_a_transaction_that_has_changed_only_the_cache_loads_in_private(
    redis_server, postgres_server
):
    with Peer(redis_server.url, database_url=postgres_server.create_database()) as peer:
        peer.ask("from django.db import transaction; from cache_app import data_cache")
        peer.ask("""
data_cache.set("k", "old")
with transaction.atomic():
    data_cache.delete("k")
    data_cache.set("draft", "uncommitted")
    seen = data_cache.get_or_set("k", lambda: "new")
    data_cache.get_or_set("derived", lambda: data_cache.get("draft"))
    transaction.set_rollback(True)
""")
        assert peer.ask("seen") == "new"
    assert (data_cache.get("k"), data_cache.get("derived")) == ("old", None)
