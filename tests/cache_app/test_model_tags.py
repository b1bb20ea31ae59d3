"""`invalidate_on_change`, for each way in which the ORM writes."""

import pytest
from django.apps.registry import Apps
from django.db import connection, models, transaction
from django.db.migrations.state import ModelState, ProjectState
from django.db.models import F, Q

from cache_app import cached, data_cache, invalidate_on_change, operations
from cache_app.data import model_tags
from tests.support.peer import Peer

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("own_watches")]


class Base(models.Model):
    class Meta:
        abstract = True
        app_label = "cache_app"
        apps = Apps([__package__])  # A registry of their own keeps these models from other tests.


class Maker(Base):
    def __str__(self):
        return "Acme"


class Label(Base):
    pass


class Item(Base):
    sku = models.CharField(max_length=9, unique=True)
    cents = models.IntegerField(default=0)
    double = models.GeneratedField(
        expression=F("cents") * 2, output_field=models.IntegerField(), db_persist=True
    )
    maker = models.ForeignKey(Maker, models.SET_NULL, null=True)
    owner = models.ForeignKey(Maker, models.CASCADE, null=True, related_name="owned")
    backup = models.ForeignKey(Maker, models.SET(lambda: None), null=True, related_name="+")
    labels = models.ManyToManyField(Label)


class Offer(Item):
    class Meta(Base.Meta):
        proxy = True


class Book(Item):
    pages = models.IntegerField(default=0)

    class Meta(Base.Meta):
        pass


class Stock(Base):
    pk = models.CompositePrimaryKey("shelf", "place")
    shelf = models.IntegerField()
    place = models.IntegerField()
    count = models.IntegerField(default=0)


MODELS = [Maker, Label, Item, Book, Stock]
Link = Item.labels.through

if hasattr(models, "DB_CASCADE"):  # Since Django 6.1.

    class Shelf(Base):
        pass

    class Box(Base):
        shelf = models.ForeignKey(Shelf, models.DB_CASCADE)

    MODELS += [Shelf, Box]


@pytest.fixture(scope="module", autouse=True)
def tables(django_db_setup, django_db_blocker):
    def edit(action):
        with django_db_blocker.unblock(), connection.schema_editor() as editor:
            for model in MODELS:
                getattr(editor, action)(model)

    edit("create_model")
    yield
    edit("delete_model")


@pytest.fixture(autouse=True)
def rows(db):
    Maker.objects.bulk_create(Maker(pk=number) for number in (1, 2, 3))
    Label.objects.bulk_create(Label(pk=number) for number in (1, 2))
    Book.objects.create(pk=1, sku="a", maker_id=1, owner_id=2, backup_id=3).labels.add(1)
    Item.objects.create(pk=2, sku="b", cents=9)


def invalidated(write, *tags):
    for tag in tags:
        data_cache.set(tag, 1, tags=[tag])
    write()
    return {tag for tag in tags if data_cache.get(tag) is None}


def a(**changes):
    row = Item.objects.get(sku="a")
    vars(row).update(changes)
    return row


def in_a_migration():
    state = ProjectState()
    for model in (Maker, Label, Item):
        state.add_model(ModelState.from_model(model))
    state.apps.get_model("cache_app", "Item").objects.filter(pk=1).update(cents=1)


ALL = "abc"
# Each write, and the skus whose tags it invalidates.
WRITES = {
    "create": (lambda: Item.objects.create(sku="c"), "c"),
    "save": (lambda: a(cents=1).save(), "a"),
    "save a new sku": (lambda: a(sku="c").save(), "ac"),
    "save an expression": (lambda: a(sku=models.Value("c")).save(), "ac"),
    "save a proxy": (lambda: Offer.objects.get(pk=1).save(), "a"),
    "save a child": (lambda: Book.objects.get().save(), "a"),
    "delete": (lambda: a().delete(), "a"),
    "delete some": (lambda: Item.objects.filter(cents=9).delete(), "b"),
    "update by id": (lambda: Item.objects.filter(pk=1).update(sku="c"), "ac"),
    "update by sku": (lambda: Item.objects.filter(sku="a", cents=0).update(cents=1), "a"),
    "update an id": (lambda: Item.objects.filter(pk=2).update(id=7), ALL),
    "update some": (lambda: Item.objects.filter(cents=0).update(cents=1), ALL),
    "update others": (lambda: Item.objects.exclude(pk=1).update(cents=1), ALL),
    "update either": (lambda: Item.objects.filter(Q(pk=1) | Q(cents=9)).update(cents=1), ALL),
    "update by a subquery": (lambda: Item.objects.filter(pk__in=Book.objects.all()).update(cents=1), ALL),
    "update by a join": (lambda: Item.objects.filter(owner__id__gt=1, labels=1).update(cents=1), ALL),
    "update through a child": (lambda: Book.objects.filter(pk=1).update(cents=1), "a"),
    "update in a migration": (in_a_migration, ALL),
    "bulk_create": (lambda: Item.objects.bulk_create([Item(sku="c")]), "c"),
    "bulk_create or ignore": (lambda: Item.objects.bulk_create([Item(sku="c")], ignore_conflicts=True), ALL),
    "bulk_create or update": (
        lambda: Item.objects.bulk_create(
            [Item(pk=1, sku="c")], update_conflicts=True, update_fields=["sku"], unique_fields=["id"]
        ),
        ALL,
    ),
    "bulk_update": (lambda: Item.objects.bulk_update([a(sku="c")], ["sku"]), "ac"),
    "SET_NULL": (lambda: Maker.objects.get(pk=1).delete(), ALL),
    "CASCADE": (lambda: Maker.objects.get(pk=2).delete(), "a"),
    "SET": (lambda: Maker.objects.get(pk=3).delete(), "a"),
    "add to a reverse key": (lambda: Maker.objects.get(pk=2).item_set.add(a()), "a"),
    "add a link": (lambda: a().labels.add(2), "a"),
    "remove a link": (lambda: a().labels.remove(1), "a"),
    "clear the links": (lambda: a().labels.clear(), "a"),
    "add a link from the other side": (lambda: Label.objects.get(pk=2).item_set.add(2), "b"),
    "clear the other side": (lambda: Label.objects.get(pk=1).item_set.clear(), ALL),
    "delete the other side": (lambda: Label.objects.get(pk=1).delete(), ALL),
    "create a link": (lambda: Link.objects.create(item_id=2, label_id=1), "b"),
    "delete a link": (lambda: Link.objects.get().delete(), "a"),
    "move a link": (lambda: Link.objects.filter(item=1).update(item=2), ALL),
}


@pytest.mark.parametrize("name", WRITES)
def test_every_write_invalidates_the_tags_of_its_rows_or_else_all_that_are_like_them(name):
    write, skus = WRITES[name]
    invalidate_on_change(Item, "items", "item:{sku}")
    tags = ["items", "item:a", "item:b", "item:c", "other:a"]
    assert invalidated(write, *tags) == {"items", *(f"item:{sku}" for sku in skus)}


@pytest.mark.parametrize("model", [Offer, Book, Base])
@pytest.mark.parametrize("name", ["save", "update by id", "update some", "delete", "add a link"])
def test_a_proxy_a_child_and_an_abstract_base_see_writes_through_another_class(model, name):
    invalidate_on_change(model, "item:{sku}")
    assert invalidated(WRITES[name][0], "item:a") == {"item:a"}


def test_a_write_that_changes_no_row_or_is_rolled_back_invalidates_nothing():
    invalidate_on_change(Item, "items", "item:{sku}")

    def write():
        Item.objects.filter(cents=404).update(cents=1)
        Label.objects.create()
        with transaction.atomic():
            Item.objects.update(cents=1)
            transaction.set_rollback(True)

    assert invalidated(write, "items", "item:a") == set()


def test_a_related_row_stands_for_its_id():
    invalidate_on_change(Item, "maker:{maker}", "name:{maker!s}")
    assert invalidated(a().save, "maker:1", "maker:2", "name:Acme") == {"maker:1", "name:Acme"}


def test_a_tag_of_the_id_costs_no_query(django_assert_num_queries):
    invalidate_on_change(Item, "item:{pk}")
    row = a()
    with django_assert_num_queries(1):
        assert invalidated(row.save, "item:1", "item:2") == {"item:1"}


def test_a_row_with_a_composite_key_is_known():
    invalidate_on_change(Stock, "shelf:{shelf}")
    row = Stock(shelf=1, place=1)
    for write in (row.save, row.save, row.delete):
        assert invalidated(write, "shelf:1", "shelf:2") == {"shelf:1"}


def test_a_function_of_unknown_rows_invalidates_all_of_the_applications_tags():
    invalidate_on_change(Item, lambda row: f"item:{row.sku}")
    data_cache.set("untagged", 1)
    operations.literal_cache.set("relay", 1, tags=["path"])
    assert invalidated(WRITES["save"][0], "item:a", "other") == {"item:a"}
    assert invalidated(lambda: Item.objects.update(cents=1), "item:a", "other") == {"item:a", "other"}
    assert (data_cache.get("untagged"), operations.literal_cache.get("relay")) == (1, 1)


def test_a_template_of_unknown_rows_reaches_the_relays_reads():
    invalidate_on_change(Item, "item:{sku}")
    operations.literal_cache.set("relay", 1, tags=["item:a"])
    Item.objects.update(cents=1)
    assert operations.literal_cache.get("relay") is None


def test_a_row_is_forgotten_by_its_id_whatever_its_class_and_database():
    sku = cached(lambda row: Item.objects.get(pk=row.pk).sku)
    offer = Offer.objects.get(pk=1)
    offer._state.db = "replica"
    assert sku(offer) == "a"
    Item.objects.filter(pk=1).update(sku="c")
    sku.invalidate(Item.objects.get(pk=1))
    assert sku(offer) == "c"


def test_a_tag_that_fails_does_not_stop_the_write(caplog):
    invalidate_on_change(Item, "maker:{maker.pk}")
    assert invalidated(a(maker_id=None).save, "maker:2", "other") == {"maker:2"}
    assert "a row of Item failed with AttributeError" in caplog.text


def test_the_rows_of_a_large_write_are_not_read(monkeypatch, django_assert_num_queries):
    monkeypatch.setattr(model_tags, "MAX_ROWS", 1)
    invalidate_on_change(Item, "item:{sku}")
    with django_assert_num_queries(1):
        assert invalidated(lambda: Item.objects.filter(pk__in=[1, 2]).update(cents=1), "item:c") == {"item:c"}


@pytest.mark.skipif(not hasattr(models, "DB_CASCADE"), reason="Django 6.1 adds DB_CASCADE")
def test_a_cascade_inside_the_database_invalidates():
    invalidate_on_change(Box, "box:{pk}")
    box = Box.objects.create(pk=1, shelf=Shelf.objects.create())
    assert invalidated(box.shelf.delete, "box:1") == {"box:1"}


def test_on_postgresql_bulk_writes_invalidate(redis, redis_server, postgres_url):
    apps = ["django.contrib.auth", "django.contrib.contenttypes"]
    with Peer(redis_server.url, database_url=postgres_url, apps=apps) as peer:
        peer.ask("""
            from django.contrib.auth.models import Group, User
            from cache_app import data_cache, invalidate_on_change
            invalidate_on_change(Group, "group:{name}")
            def kept(write):
                for name in "abc":
                    data_cache.set(name, 1, tags=[f"group:{name}"])
                write()
                return "".join(name for name in "abc" if data_cache.get(name))
        """)
        assert peer.ask("kept(lambda: Group.objects.bulk_create([Group(name='a'), Group(name='b')]))") == "c"
        assert peer.ask("kept(lambda: Group.objects.filter(name='a').update(name='c'))") == ""
        assert peer.ask("kept(lambda: User.objects.create().groups.add(Group.objects.get(name='b')))") == "ac"
