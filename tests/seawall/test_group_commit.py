"""Concurrent inserts share a statement, and each thread still learns what became of its own row."""

import pytest

from tests.support.peer import Peer

APPS = ["django.contrib.contenttypes", "django.contrib.auth", "seawall"]
SETUP = r"""
import threading, uuid
from datetime import UTC, datetime
from django.db import Error, connection, models, transaction
from django.db.models.functions import Now
from seawall import Cancelled
from seawall.errors import Reason
from seawall.cancellation.scopes import Scope
from seawall.sql import batches, group_commit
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

def together(notes, cancel=None, lose_answer=False):
    '''Insert the notes as one group. Returns what each thread was told, and each statement's rows.'''
    told, statements, scopes, threads, real = {}, [], {}, [], batches.insert

    def counting(rows):
        statements.append(len(rows))
        stored = real(rows)
        if lose_answer and len(rows) > 1:
            raise Error
        return stored

    def insert(place):
        try:
            with Scope() as scopes[place]:
                told[place] = group_commit.insert(notes[place])
        except (Cancelled, Error) as error:
            told[place] = type(error).__name__

    batches.insert, group_commit.MAX_WAIT = counting, 60
    previous = group_commit._latest()[Note] = group_commit._Group(is_open=False)
    for place in range(len(notes)):
        threads.append(thread := threading.Thread(target=insert, args=[place]))
        thread.start()
        eventually(lambda: len(group_commit._latest()[Note].rows) > place)
    if cancel is not None:
        scopes[cancel].cancel(Reason.DEADLINE)
        threads[cancel].join()
    previous.stored.set_result(set())
    for thread in threads:
        thread.join()
    return [told[place] for place in range(len(notes))], statements, names()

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
def test_a_cancelled_thread_takes_only_its_own_row_with_it(peer, index, left):
    told, _, stored = peer.ask(f"together(named(*'abc'), cancel={index})")

    assert (told.pop(index), told, stored) == ("Cancelled", [True, True], left)


def test_a_row_in_a_transaction_joins_no_group_and_is_rolled_back(peer):
    assert peer.ask("""
        group = group_commit._latest()[Note] = group_commit._Group()
        with transaction.atomic():
            stored = group_commit.insert(Note(name="a"))
            transaction.set_rollback(True)
        stored, len(group.rows), names()
    """) == [True, 0, ""]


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
