"""The private parts of Django's ORM, through which Seawall sees each write that it makes.

Signals do not cover `update()`, bulk operations or many-to-many tables, but every write goes through one of
three SQL compilers.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from django.db.models import Model
from django.db.models.sql import compiler as compilers
from django.db.models.sql.constants import ROW_COUNT
from django.db.models.sql.where import AND, WhereNode


class Write:
    """One INSERT, UPDATE or DELETE."""

    def __init__(self, compiler: Any, execute: Callable[[], Any], argument: Any) -> None:
        self._query = query = compiler.query
        self.model: type[Model] = query.model
        self.connection = compiler.connection
        self.is_insert = isinstance(compiler, compilers.SQLInsertCompiler)
        self.is_delete = isinstance(compiler, compilers.SQLDeleteCompiler)
        self.count: int | None = None  # How many rows it changed, once it has run and if the database says.
        self._execute, self._argument = execute, argument
        self._returned: list[Any] = []

    def execute(self) -> Any:
        result = self._execute()
        if self.is_insert:
            self._returned = result
        elif self._argument == ROW_COUNT:
            self.count = result or 0
        return result

    def assigns(self, field: Any) -> bool:
        """Whether it is an UPDATE that sets the field, or a part of a composite one."""
        assigned = [] if self.is_delete or self.is_insert else [column for column, _, _ in self._query.values]
        return any(part in assigned for part in getattr(field, "fields", [field]))

    def values_of(self, field: Any) -> list[Any] | None:
        """The values that its rows have in this field, both before and after it. None if they are unknown.

        For an INSERT, call this only after `execute`.
        """
        values = self._inserted(field) if self.is_insert else self._selected(field)
        if values is None or any(it is None or hasattr(it, "resolve_expression") for it in values):
            return None
        return values

    def _inserted(self, field: Any) -> list[Any] | None:
        if self._query.update_fields:  # After a conflict, it changes rows that were there before.
            return None
        if self._returned and field in self._argument and not self._query.on_conflict:
            return [row[self._argument.index(field)] for row in self._returned]
        return [getattr(row, field.attname) for row in self._query.objs]

    def _selected(self, field: Any) -> list[Any] | None:
        if self.assigns(field):
            return None
        for lookup in _conditions(self._query.where):
            column, name = getattr(lookup, "lhs", None), getattr(lookup, "lookup_name", None)
            is_own = getattr(column, "alias", None) == self.model._meta.db_table
            if not (is_own and name in ("exact", "in") and lookup.rhs_is_direct_value()):
                continue
            if (getattr(column, "target", None) or lookup.lhs.output_field) == field:  # Or a composite key.
                values = [lookup.rhs] if name == "exact" else list(lookup.rhs)
                # These values are already prepared for the database. A new query prepares them again, so they
                # are usable only if that leaves them unchanged.
                if not any(
                    hasattr(it, "resolve_expression") or field.get_prep_value(it) != it for it in values
                ):
                    return values
        return None


def _conditions(node: Any) -> Iterator[Any]:
    """The conditions that every row which matches a WHERE clause meets."""
    if not isinstance(node, WhereNode):
        yield node
    elif not node.negated and (node.connector == AND or len(node.children) == 1):
        for child in node.children:
            yield from _conditions(child)


# Given a model, this returns None, or else a function that is to call `execute()` and return its result.
Interceptor: TypeAlias = Callable[[type[Model]], Callable[[Write], Any] | None]


@functools.cache
def intercept_writes(interceptor: Interceptor) -> None:
    """Send every later ORM write through the interceptor. Repeating the call does nothing."""
    for kind in (compilers.SQLInsertCompiler, compilers.SQLUpdateCompiler, compilers.SQLDeleteCompiler):
        for name in ("execute_sql", "execute_returning_sql"):  # Since Django 6, `save()` uses the second.
            if hasattr(kind, name):
                setattr(kind, name, _intercepted(getattr(kind, name), interceptor))


def _intercepted(method: Any, interceptor: Interceptor) -> Any:
    @functools.wraps(method)
    def execute(compiler: Any, *args: Any, **kwargs: Any) -> Any:
        run = interceptor(compiler.query.model)
        if run is None or vars(compiler).get("_seawall_running"):  # One of the methods may call the other.
            return method(compiler, *args, **kwargs)
        argument = next(iter((*args, *kwargs.values())), None)  # The type of result, or the fields to return.
        compiler._seawall_running = True
        try:
            return run(Write(compiler, lambda: method(compiler, *args, **kwargs), argument))
        finally:
            compiler._seawall_running = False

    return execute
