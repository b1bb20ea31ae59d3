"""Ties tags to a model's saves and deletes."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.db.models import Model, signals

from cache_app.data.cache import data_cache
from cache_app.data.keys import fitted_tags

Tag = str | Callable[[Any], Iterable[str] | str | None]


class _Attributes:
    def __init__(self, instance: Model) -> None:
        self._instance = instance

    def __getitem__(self, name: str) -> Any:
        return getattr(self._instance, name)


def invalidate_on_change(model: type[Model], *tags: Tag) -> None:
    """Invalidate `tags` when a row of `model`, or of a subclass or proxy, is saved or deleted.

    A tag can name the row's attributes, as in "price:{sku}", or be a function of the row. If a save
    changes what a tag is made from, the old tag is invalidated too, which costs that save one query.
    `update()`, `bulk_create()` and raw SQL send no signal, so invalidate after them yourself.
    """
    if not tags or not all(isinstance(tag, str) or callable(tag) for tag in tags):
        raise TypeError('Give the tags one by one: invalidate_on_change(Price, "prices", "price:{pk}").')
    may_move = any(callable(tag) or "{" in tag.replace("{pk}", "").replace("{id}", "") for tag in tags)
    before = f"_seawall_tags_{id(tags)}"

    def tags_of(row: Model) -> set[str]:
        made = [tag(row) if callable(tag) else tag.format_map(_Attributes(row)) for tag in tags]
        return fitted_tags(tag for each in made for tag in ([each] if isinstance(each, str) else each or ()))

    def saving(sender: type[Model], instance: Model, using: str, **_: Any) -> None:
        stored = sender._base_manager.using(using).filter(pk=instance.pk) if instance.pk is not None else ()
        vars(instance)[before] = {name for row in stored for name in tags_of(row)}

    def saved(instance: Model, **_: Any) -> None:
        data_cache.invalidate(*tags_of(instance), *vars(instance).pop(before, ()))

    def deleting(instance: Model, **_: Any) -> None:
        vars(instance)[before] = tags_of(instance)  # Afterwards its deferred fields cannot be read.

    def deleted(instance: Model, **_: Any) -> None:
        data_cache.invalidate(*vars(instance).pop(before, ()))

    def watch(sender: type[Model], **_: Any) -> None:
        # By sender, because a listener to every model would make all bulk deletes fetch their rows.
        if issubclass(sender, model):
            signals.post_save.connect(saved, sender, weak=False)
            signals.pre_delete.connect(deleting, sender, weak=False)
            signals.post_delete.connect(deleted, sender, weak=False)
            if may_move:
                signals.pre_save.connect(saving, sender, weak=False)

    for known in _family(model):
        watch(known)
    signals.class_prepared.connect(watch, weak=False)


def _family(model: type[Model]) -> Iterator[type[Model]]:
    yield model
    for child in model.__subclasses__():
        yield from _family(child)
