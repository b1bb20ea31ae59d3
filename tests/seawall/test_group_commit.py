"""Concurrent inserts share a statement, and each request still learns what became of its own row."""

import pytest

from tests.support.peer import Peer

APPS = ["django.contrib.contenttypes", "django.contrib.auth", "seawall"]
SETUP = r"""
import asyncio, threading, uuid
from datetime import UTC, datetime
from django.db import Error, connection, models
from django.db.models.functions import Now
from seawall import Cancelled
from seawall.errors import Reason
from seawall.cancellation.scopes import Scope
from jobs.sql import batches
from relay.deliveries import group_commit
from tests.support.waiting import eventually

class Note(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=20, unique=True)
    size = models.PositiveIntegerField(default=0)
    body = models.BinaryField(null=True)
    data = models.JSONField(null=True)
    at = models.DateTimeField(null=True)

    class Meta:
        app_label = "notes"

with connection.schema_editor() as editor:
    editor.create_model(Note)

def together(notes, cancel=None, lose_answer=False, block=False):
    '''Submit the notes while a write is under way. Returns what each was told, and each statement's rows.'''
    statements, scopes, go = [], {}, threading.Event()

    def write(rows):
        if not rows[0].name:
            return [go.wait(60)]
        statements.append(len(rows))
        stored = batches.insert(rows)
        if lose_answer and len(rows) > 1:
            raise Error
        return [row.pk in (stored or batches.present([row])) for row in rows]

    async def submit(place, note):
        try:
            with Scope() as scopes[place]:
                return await writer.submit(note)
        except (Cancelled, Error) as error:
            return type(error).__name__

    async def run():
        first = asyncio.create_task(submit("first", Note()))
        while not scopes or writer._queue:
            await asyncio.sleep(0.001)
        tasks = [asyncio.create_task(submit(*each)) for each in enumerate(notes)]
        await asyncio.sleep(0)
        if cancel is not None:
            scopes[cancel].cancel(Reason.DEADLINE)
        await asyncio.gather(*(tasks if block else [tasks[cancel]] if isinstance(cancel, int) else []))
        go.set()
        return await asyncio.gather(first, *tasks)

    writer, group_commit.MAX_WAIT = group_commit.GroupCommit(write), 0.01 if block else 60
    first, *told = asyncio.run(run())
    assert first is True
    return told, statements, names()

def named(*names):
    return [Note(name=name) for name in names]

def names():
    return "".join(sorted(Note.objects.values_list("name", flat=True)))
"""


@pytest.fixture
def peer(redis_server, database_url):
    with Peer(redis_server.url, database_url=database_url, apps=APPS) as peer:
        peer.ask(SETUP)
        yield peer


def test_concurrent_rows_share_a_statement_and_only_a_duplicate_is_kept_out(peer):
    assert peer.ask("together(named(*'abac'))") == [[True, True, False, True], [4], "abc"]


def test_a_bad_row_fails_alone(peer):
    told, _, stored = peer.ask("together([Note(name='a'), Note(name='b', size=-1), Note(name='c')])")

    assert (told, stored) == ([True, "IntegrityError", True], "ac")


def test_rows_whose_commit_was_in_doubt_are_found_to_be_stored(peer):
    assert peer.ask("together(named(*'ab'), lose_answer=True)") == [[True, True], [2, 1, 1], "ab"]


@pytest.mark.parametrize(("index", "left"), [(0, "bc"), (1, "ac")])
def test_a_cancelled_request_takes_only_its_own_row_with_it(peer, index, left):
    told, _, stored = peer.ask(f"together(named(*'abc'), cancel={index})")

    assert (told.pop(index), told, stored) == ("Cancelled", [True, True], left)


def test_a_request_that_is_cancelled_during_its_write_still_learns_the_result(peer):
    assert peer.ask("together(named('a'), cancel='first')") == [[True], [1], "a"]


def test_a_write_that_is_blocked_does_not_hold_up_the_later_ones(peer):
    told, _, stored = peer.ask("together(named(*'ab'), block=True)")

    assert (told, stored) == ([True, True], "ab")


def test_every_kind_of_value_survives_an_insert_and_an_update(peer):
    inserted, updated, expected, has_time = peer.ask(r"""
        odd = dict(name="%s '\\\"é😀", body=bytes(range(256)), data={"a": [None, "\\x"]})
        odd["at"] = datetime(2030, 1, 2, 3, 4, 5, 678, UTC)
        full, empty = Note(**odd), Note(name="empty", at=Now())

        def read():
            rows = [Note.objects.values(*odd).get(id=it.id) for it in (full, empty)]
            return [row | {"body": row["body"] and bytes(row["body"])} for row in rows]

        batches.insert([full, empty])
        inserted = read()
        vars(empty).update(odd, name="empty")
        vars(full).update(body=None, data=None, at=None)
        batches.update([full, empty], ["body", "data", "at"])
        has_time = inserted[1]["at"] is not None
        repr(inserted[0]), repr(read()[1] | {"name": odd["name"]}), repr(odd), has_time
    """)

    assert (inserted, updated, has_time) == (expected, expected, True)


def test_large_and_small_values_survive_an_insert_an_update_and_a_read(peer):
    assert peer.ask(r"""
        import os
        from jobs.sql import rows
        sizes = [10, batches.MAX_INLINE + 1, 0, 2 * rows.MIN_SLICE + 1, batches.MAX_INLINE]
        notes = [Note(name=f"%s{n}", body=os.urandom(size), at=Now()) for n, size in enumerate(sizes)]
        duplicate = Note(name="%s1", body=notes[1].body, at=Now())

        def are_stored():
            return all(rows.read_binary(it, "body") == it.body for it in notes)

        inserted = batches.insert([*notes, duplicate]) == {it.pk for it in notes} and are_stored()
        for note, size in zip(notes, reversed(sizes)):
            note.body, note.data = memoryview(b"a" * size), {"size": size}
        batches.update(notes, ["data", "body"])
        inserted, are_stored(), all(Note.objects.get(pk=it.pk).data == it.data for it in notes)
    """) == [True, True, True]


def test_a_write_of_a_large_value_can_be_cancelled(redis_server, postgres_url):
    with Peer(redis_server.url, database_url=postgres_url, apps=APPS) as peer:
        peer.ask(SETUP)
        assert peer.ask(r"""
            import psycopg
            from seawall.sql import wrapper
            wrapper.install()
            note = Note.objects.create(name="a")
            note.body = bytes(batches.MAX_INLINE + 1)
            other = psycopg.connect(**connection.get_connection_params())
            other.execute("LOCK TABLE notes_note")

            def cancel_once_it_waits():
                eventually(lambda: other.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
                scope.cancel(Reason.DEADLINE)

            try:
                with Scope() as scope:
                    threading.Thread(target=cancel_once_it_waits).start()
                    batches.update([note], ["body"])
            except Cancelled:
                other.close()
            other.closed, Note.objects.get().body
        """) == [True, None]
