"""Stores a call's arguments as JSON, and brings them back as the types of the signature."""

import inspect
import json
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, reduce
from inspect import Parameter
from types import GenericAlias, UnionType
from typing import Any, Union, get_args, get_origin
from zoneinfo import ZoneInfoNotFoundError

from django.db.models import Model, QuerySet
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from jobs.config import config
from jobs.definition import exact_values
from jobs.errors import BadArguments
from seawall import signatures

VERSION = 1

_PASS_AN_ID = "store the data and pass its id"
_BYTES_AS_BASE64 = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Arguments:
    """Messages name the argument but never show its value, which may be a secret."""

    def __init__(self, job_name: str, function: Callable[..., Any]) -> None:
        self._job_name = job_name
        self._function = function
        self._signature = signatures.signature(function)
        self.parameters = self._signature.parameters

    @property
    def required(self) -> list[str]:
        return [
            name
            for name, parameter in self._signature.parameters.items()
            if parameter.default is Parameter.empty
            and parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        ]

    def encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise BadArguments(f"{self._job_name}: {error}.") from None
        return self.encode_named(given, bytes_as_base64=False)

    def encode_named(self, given: Mapping[str, Any], *, bytes_as_base64: bool = True) -> str:
        """Each value goes by its parameter's name, even `*args` and `**kwargs`, as in a stored job."""
        if unknown := [name for name in given if name not in self._signature.parameters]:
            known = ", ".join(self._signature.parameters) or "none"
            raise self._error(str(unknown[0])[:60], f"is not one of its arguments ({known})")
        if missing := [name for name in self.required if name not in given]:
            raise self._error(missing[0], "is required")
        stored, details = {}, {}
        checkers = self._adapters if bytes_as_base64 else self._python_adapters
        for name, value in given.items():
            stored[name], lost = self._store(name, value, checkers[name])
            if lost:
                details[name] = lost
        document = {"v": VERSION, "arguments": stored}
        text = _dumps(document)
        if len(text) > (largest := config().jobs.max_arguments_size):
            raise BadArguments(
                f"{self._job_name}: the arguments take {len(text)} bytes, and jobs.max_arguments_size "
                f"is {largest}; {_PASS_AN_ID}."
            )
        return _dumps(document | {"details": details}) if details else text

    def decode(self, text: str) -> inspect.BoundArguments:
        document = json.loads(text)
        if document["v"] != VERSION:
            raise BadArguments(f"{self._job_name}: the arguments were stored by a later version of Seawall.")
        stored, details = document["arguments"], document.get("details", {})
        if missing := [name for name in self.required if name not in stored]:
            raise self._error(missing[0], "is required, but the stored job does not have it")
        call = self._signature.bind_partial()
        call.arguments.update(
            {name: self._load(name, value, details.get(name)) for name, value in stored.items()}
        )
        call.apply_defaults()
        return call

    def canonical(self, text: str) -> str:
        """The same text for calls that differ only in their order, or in naming an argument's default."""
        document, values = json.loads(text), self.decode(text).arguments

        def is_default(name: str) -> bool:
            default = self.parameters[name].default
            return type(default) is type(values[name]) and bool(default == values[name])

        given = {name: it for name, it in document["arguments"].items() if not is_default(name)}
        return json.dumps([given, lost] if (lost := document.get("details")) else given, sort_keys=True)

    def _store(self, name: str, value: Any, checker: TypeAdapter[tuple[Any]]) -> tuple[Any, Any]:
        """The value as JSON holds it, and the details that JSON loses."""
        if isinstance(value, Model | QuerySet):
            raise self._error(name, "would be out of date when the job runs; pass an id, not a model")
        adapter, hint = self._adapters[name], self._hints.get(name)
        try:
            value = value if exact_values.is_json(value) else exact_values.with_plain_text(value)
            if isinstance(hint, Exception) and not exact_values.is_json(value, (list, tuple)):
                raise self._error(name, f"needs its annotation, so import that at run time ({hint})")
            (checked,) = checker.validate_python((value,))
            (stored,) = adapter.dump_python((checked,), mode="json", round_trip=True, by_alias=True)
            (loaded,) = adapter.validate_json(json.dumps([stored], allow_nan=False))
            lost = None if exact_values.is_json(checked) else exact_values.lost(checked, loaded)
            # Both, because in the hour that is repeated a time equals only those with the very same tzinfo.
            intact = exact_values.restore(loaded, lost) == exact_values.restore(checked, lost)
        except ValidationError as error:
            raise self._invalid(name, error) from None
        except (exact_values.UnnamedZone, ZoneInfoNotFoundError):
            raise self._error(name, "has a time zone with no known name; use zoneinfo.ZoneInfo") from None
        except PydanticUserError:
            raise self._error(name, "has a type whose own annotations must be imported at run time") from None
        except (ValueError, TypeError, RecursionError):
            raise self._error(name, f"cannot be written as JSON; {_PASS_AN_ID}") from None
        if not intact:
            raise self._error(name, "would not come back from JSON unchanged; annotate its exact type")
        return stored, lost

    def _load(self, name: str, stored: Any, details: Any) -> Any:
        if name not in self._adapters:
            raise self._error(name, "is in the stored job, but no longer in the signature")
        try:
            return exact_values.restore(self._adapters[name].validate_json(json.dumps([stored]))[0], details)
        except ValidationError as error:
            raise self._invalid(name, error) from None
        except ZoneInfoNotFoundError:
            raise self._error(name, "has a time zone that this host does not know; update tzdata") from None

    @cached_property
    def _hints(self) -> dict[str, Any]:
        # On first use, because annotations may name what their module defines further down.
        return signatures.type_hints(self._function, include_extras=True)

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[tuple[Any]]]:
        return self._adapters_with(_BYTES_AS_BASE64)

    @cached_property
    def _python_adapters(self) -> dict[str, TypeAdapter[tuple[Any]]]:
        """Text that Python code passes for bytes is not base64."""
        return self._adapters_with(None)

    def _adapters_with(self, options: ConfigDict | None) -> dict[str, TypeAdapter[tuple[Any]]]:
        return {
            name: self._adapter(parameter, _storable(self._hints.get(name, Any)), options)
            for name, parameter in self._signature.parameters.items()
        }

    def _adapter(
        self, parameter: Parameter, hint: Any, options: ConfigDict | None
    ) -> TypeAdapter[tuple[Any]]:
        if parameter.kind is Parameter.VAR_POSITIONAL:
            hint = tuple[hint, ...]
        elif parameter.kind is Parameter.VAR_KEYWORD:
            hint = dict[str, hint]
        try:
            # Wrapped in a tuple, because pydantic takes no configuration for a bare model or dataclass.
            return TypeAdapter(tuple[hint], config=options)
        except PydanticUserError:
            raise self._error(parameter.name, f"has a type that JSON cannot hold; {_PASS_AN_ID}") from None

    def _invalid(self, name: str, error: ValidationError) -> BadArguments:
        first = error.errors(include_input=False)[0]
        place = ".".join([name, *map(str, first["loc"][1:])])
        return self._error(place, f"does not fit its annotation ({first['msg']})")

    def _error(self, name: str, why: str) -> BadArguments:
        return BadArguments(f"{self._job_name}: the argument `{name}` {why}.")


def _storable(hint: Any) -> Any:
    """pydantic refuses a `Collection`, and makes of an `Iterable` something that can be read only once."""
    if isinstance(hint, Exception):
        return Any
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin in (Iterable, Collection):
        return GenericAlias(list, parts or (Any,))
    if origin in (Union, UnionType) and (changed := tuple(map(_storable, parts))) != parts:
        return reduce(operator.or_, changed)
    return hint


def _dumps(document: dict[str, Any]) -> str:
    return json.dumps(document, separators=(",", ":"))
