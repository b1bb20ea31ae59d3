"""Ties tags to the writes that the ORM makes to a model."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple
from uuid import UUID

from django.db import DatabaseError
from django.db.models import Model, QuerySet, signals

from cache_app import events
from cache_app.data import cache_writes
from cache_app.data.keys import ANY_TAG, INVALIDATE, Change, filled, fitted_tags
from cache_app.data.levels import levels
from cache_app.data.naming import family_of
from cache_app.data.orm_internals import Write, intercept_writes
from seawall import Cancelled, cancellation

Tag = str | Callable[[Any], Iterable[str] | str | None]

# The rows of a larger write are not read. It invalidates every tag that any row could make.
MAX_ROWS = 500


def invalidate_on_change(model: type[Model], *tags: Tag) -> None:
    """Invalidate `tags`, for all tenants, whenever the ORM writes a row of `model` or its many-to-many links.

    A tag can name the row's attributes, as in "price:{sku}", or be a function of the row. It is made from the
    stored row, both before and after the write. If the rows are not known, all tags like it are invalidated.
    """
    if not tags or not all(isinstance(tag, str) or callable(tag) for tag in tags):
        raise TypeError('Give the tags one by one: invalidate_on_change(Price, "prices", "price:{pk}").')
    watch = _Watch(model, tags)
    _watches.append(watch)
    _links_by_table.cache_clear()
    signals.class_prepared.connect(_on_new_model)
    intercept_writes(_interceptor)
    for member in watch.models() if watch.of_rows else ():
        signals.pre_delete.connect(_delete_by_id, member)


class _Watch:
    """One call of `invalidate_on_change`."""

    def __init__(self, model: type[Model], tags: Iterable[Tag]) -> None:
        self.model = model
        self.fixed = fitted_tags(tag for tag in tags if isinstance(tag, str) and "{" not in tag)
        self.of_rows = [tag for tag in tags if callable(tag) or "{" in tag]
        self.families = {
            ANY_TAG if callable(tag) else family_of(tag.partition("{")[0]) for tag in self.of_rows
        }

    def models(self) -> list[type[Model]]:
        """The model and its subclasses, with one class for each table."""
        family = dict.fromkeys(_family(self.model))
        return [it for it in family if not it._meta.abstract and (it is self.model or not it._meta.proxy)]

    def tags_of(self, row: Model) -> set[str]:
        try:
            made = [tag(row) if callable(tag) else filled(tag, _Attributes(row)) for tag in self.of_rows]
            return fitted_tags(tag for it in made for tag in ([it] if isinstance(it, str) else it or ()))
        except DatabaseError:
            raise
        except Exception as error:  # A related row may be gone, in the middle of a cascade.
            events.tag_failed(model=self.model.__name__, error=type(error).__name__)
            return self.families

    def needs_only(self, pk: Any) -> bool:
        """Whether a row's tags can be made from its id."""
        ids = ("{pk}", f"{{{pk.attname}}}")
        return all(
            isinstance(tag, str) and "{" not in tag.replace(ids[0], "").replace(ids[1], "")
            for tag in self.of_rows
        )


class _Attributes(dict[str, Any]):
    def __init__(self, row: Model) -> None:
        self._row = row

    def __missing__(self, name: str) -> Any:
        return getattr(self._row, name)


class _Link(NamedTuple):
    """A write to some table changes the rows of `model` whose `target` equals that table's `column`."""

    watch: _Watch
    model: type[Model]
    column: Any = None  # This is None if the write does not show which rows of `model` change.
    target: Any = None
    only_deletes: bool = False

    def ids(self, write: Write) -> list[Any] | None:
        """The values of `column` that the write touches, or None if they are unknown or too many."""
        values = write.values_of(self.column) if self._can_read(write) else None
        return values if values is not None and len(values) <= MAX_ROWS else None

    def find_ids(self, write: Write) -> list[Any] | None:
        """Look up `ids` for an UPDATE or DELETE that names its rows by some other unique field."""
        if not self._can_read(write) or write.assigns(self.column):
            return None
        for field in self.column.model._meta.local_concrete_fields:
            values = write.values_of(field) if field.unique else None
            if values is not None and len(values) <= MAX_ROWS:
                rows = _rows(self.column.model, field, values, write)
                return list(rows.values_list(self.column.attname, flat=True))
        return None

    def tags(self, ids: list[Any] | None, write: Write) -> set[str]:
        """The tags that the rows make as they are now."""
        if ids is None:
            return self.watch.families
        pk = self.model._meta.pk
        rows: Iterable[Model]
        if self.target == pk and self.watch.needs_only(pk) and all(map(partial(_is_plain_id, pk), ids)):
            rows = [self.model.from_db(write.connection.alias, [pk.attname], [it]) for it in ids]
        else:
            rows = _rows(self.model, self.target, ids, write)
        return {tag for row in rows for tag in self.watch.tags_of(row)}

    def _can_read(self, write: Write) -> bool:
        """A migration's models have the same tables as the real ones, but may lack some of their columns."""
        return self.column is not None and self.column.model is write.model._meta.concrete_model


_watches: list[_Watch] = []


def _interceptor(model: type[Model]) -> Callable[[Write], Any] | None:
    links = _links_by_table().get(model._meta.db_table)
    return partial(_run, links) if links else None


def _run(links: list[_Link], write: Write) -> Any:
    links = [link for link in links if write.is_delete or not link.only_deletes]
    tags = {tag for link in links for tag in link.watch.fixed}
    of_rows = [link for link in links if link.watch.of_rows]
    families = {tag for link in of_rows for tag in link.watch.families}
    known: dict[_Link, list[Any] | None] = {}
    found: dict[_Link, int] = {}
    for link in () if write.is_insert else of_rows:
        if (ids := link.ids(write)) is None and (ids := link.find_ids(write)) is not None:
            found[link] = len(ids)
        known[link] = ids
        tags |= link.tags(ids, write)
    try:
        result = write.execute()
    except Cancelled:  # The database may have made the write all the same.
        _invalidate(tags | families, write)
        raise
    if write.count == 0:
        return result
    with cancellation.shield():
        try:
            for link in of_rows:
                if link in found and (write.count is None or write.count > found[link]):
                    tags |= link.watch.families  # A row was added after the lookup.
                elif not (write.is_delete and link.column and link.column.primary_key):
                    tags |= link.tags(link.ids(write) if write.is_insert else known[link], write)
        except DatabaseError:
            tags |= families
            raise
        finally:
            _invalidate(tags, write)
    return result


def _invalidate(tags: set[str], write: Write) -> None:
    """The table may be common to all tenants, so the tags are not narrowed to the current one."""
    changes = [Change(INVALIDATE, tag) for tag in tags]
    if write.connection.in_atomic_block:
        cache_writes.change(levels(), changes)
    elif changes:  # The write is committed already, so do not wait for another database's transaction.
        levels().backplane.announce(changes)


def _rows(model: type[Model], field: Any, values: list[Any], write: Write) -> QuerySet[Any]:
    """A plain QuerySet, because a manager might hide some of the rows."""
    return QuerySet(model, using=write.connection.alias).filter(**{f"{field.name}__in": values}).order_by()


def _is_plain_id(pk: Any, value: Any) -> bool:
    """Return whether `value` is exactly the id that the row stores.

    That is unknown for text, which the database may match in another letter case.
    """
    field = pk.target_field if pk.is_relation else pk
    is_stock = type(field).__module__ == "django.db.models.fields"
    return is_stock and type(value) in (int, UUID) and field.to_python(value) == value


@cache
def _links_by_table() -> dict[str, list[_Link]]:
    tables: dict[str, dict[Any, _Link]] = {}
    for watch in _watches:
        # A table that several models share is linked to the first, which is their base.
        for model in watch.models():
            for table, link in _links_to(watch, model):
                tables.setdefault(table._meta.db_table, {}).setdefault((watch, link.column or model), link)
    return {table: list(links.values()) for table, links in tables.items()}


def _links_to(watch: _Watch, model: Any) -> Iterator[tuple[type[Model], _Link]]:
    concrete = model._meta.concrete_model
    for table in (concrete, *concrete._meta.all_parents):
        yield table, _Link(watch, model, table._meta.pk, table._meta.pk)
    for field in concrete._meta.get_fields(include_hidden=True):
        through = getattr(field, "through", None) or getattr(field.remote_field, "through", None)
        if field.many_to_many and isinstance(through, type):
            through = through._meta.concrete_model  # type: ignore[attr-defined]
            keys = [it for it in through._meta.fields if it.is_relation and _points_at(it, concrete)]
            for key in keys:
                yield key.model, _Link(watch, model, key, key.target_field)
            if not keys:  # It has a generic foreign key.
                yield through, _Link(watch, model)
    for table in _deleted_from(concrete, set()):
        yield table, _Link(watch, model, only_deletes=True)


def _points_at(key: Any, model: type[Model]) -> bool:
    return issubclass(model, key.related_model._meta.concrete_model)


def _deleted_from(model: Any, seen: set[type[Model]]) -> set[type[Model]]:
    """The models whose deletion changes this one inside the database, by `DB_CASCADE` and the like."""
    for key in model._meta.fields:
        if (
            key.is_relation
            and hasattr(key.remote_field.on_delete, "operation")
            and key.related_model not in seen
        ):
            seen.add(key.related_model)
            _deleted_from(key.related_model, seen)
    return seen


def _family(model: type[Model]) -> Iterator[type[Model]]:
    yield model
    for child in model.__subclasses__():
        yield from _family(child)


def _on_new_model(sender: type[Model], **_: Any) -> None:
    _links_by_table.cache_clear()
    if any(watch.of_rows and issubclass(sender, watch.model) for watch in _watches):
        signals.pre_delete.connect(_delete_by_id, sender)


def _delete_by_id(**_: Any) -> None:
    """Do nothing, but make Django read a model's rows before it deletes them.

    Django does that for any model with a `pre_delete` listener. The rows' tags can then be made.
    """
