"""Stores a call's arguments as JSON, and brings them back as the types of the signature."""

import inspect
import json
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from inspect import Parameter
from typing import Any

from django.db.models import Model, QuerySet
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from jobs.errors import BadArguments, JobError
from seawall.config import config

VERSION = 1

_PASS_AN_ID = "store the data and pass its id"
_BYTES_AS_BASE64 = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Arguments:
    """Messages name the argument but never show its value, which may be a secret."""

    def __init__(self, job_name: str, function: Callable[..., Any]) -> None:
        self._job_name = job_name
        self._function = function
        self._signature = inspect.signature(function)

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
        return self.encode_named(given)

    def encode_named(self, given: Mapping[str, Any]) -> str:
        """Each value goes by its parameter's name, even `*args` and `**kwargs`, as in a stored job."""
        if unknown := [name for name in given if name not in self._signature.parameters]:
            known = ", ".join(self._signature.parameters) or "none"
            raise self._error(str(unknown[0])[:60], f"is not one of its arguments ({known})")
        if missing := [name for name in self.required if name not in given]:
            raise self._error(missing[0], "is required")
        stored = {name: self._store(name, value) for name, value in given.items()}
        text = json.dumps({"v": VERSION, "arguments": stored}, separators=(",", ":"))
        if len(text) > (largest := config().jobs.max_arguments_size):
            raise BadArguments(
                f"{self._job_name}: the arguments take {len(text)} bytes, and jobs.max_arguments_size "
                f"is {largest}; {_PASS_AN_ID}."
            )
        return text

    def decode(self, text: str) -> inspect.BoundArguments:
        document = json.loads(text)
        if document["v"] != VERSION:
            raise BadArguments(f"{self._job_name}: the arguments were stored by a later version of Seawall.")
        stored = document["arguments"]
        if missing := [name for name in self.required if name not in stored]:
            raise self._error(missing[0], "is required, but the stored job does not have it")
        call = self._signature.bind_partial()
        call.arguments.update({name: self._load(name, value) for name, value in stored.items()})
        call.apply_defaults()
        return call

    def _store(self, name: str, value: Any) -> Any:
        if isinstance(value, Model | QuerySet):
            raise self._error(name, "would be out of date when the job runs; pass an id, not a model")
        adapter = self._adapters[name]
        try:
            checked = adapter.validate_python((value,))
            (stored,) = adapter.dump_python(checked, mode="json", round_trip=True, by_alias=True)
            intact = adapter.validate_json(json.dumps([stored], allow_nan=False)) == checked
        except ValidationError as error:
            raise self._invalid(name, error) from None
        except (ValueError, TypeError, RecursionError):
            raise self._error(name, f"cannot be written as JSON; {_PASS_AN_ID}") from None
        if not intact:
            raise self._error(name, "would not come back from JSON unchanged; annotate its exact type")
        return stored

    def _load(self, name: str, stored: Any) -> Any:
        if name not in self._adapters:
            raise self._error(name, "is in the stored job, but no longer in the signature")
        try:
            return self._adapters[name].validate_json(json.dumps([stored]))[0]
        except ValidationError as error:
            raise self._invalid(name, error) from None

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[tuple[Any]]]:
        # On first use, because annotations may name what their module defines further down.
        try:
            hints = typing.get_type_hints(self._function, include_extras=True)
        except NameError as error:
            raise JobError(f"{self._job_name}: import its annotations at run time; {error}.") from None
        return {
            name: self._adapter(parameter, hints.get(name, Any))
            for name, parameter in self._signature.parameters.items()
        }

    def _adapter(self, parameter: Parameter, hint: Any) -> TypeAdapter[tuple[Any]]:
        if parameter.kind is Parameter.VAR_POSITIONAL:
            hint = tuple[hint, ...]
        elif parameter.kind is Parameter.VAR_KEYWORD:
            hint = dict[str, hint]
        try:
            # Wrapped in a tuple, because pydantic takes no configuration for a bare model or dataclass.
            return TypeAdapter(tuple[hint], config=_BYTES_AS_BASE64)
        except PydanticUserError:
            raise self._error(parameter.name, f"has a type that JSON cannot hold; {_PASS_AN_ID}") from None

    def _invalid(self, name: str, error: ValidationError) -> BadArguments:
        first = error.errors(include_input=False)[0]
        place = ".".join([name, *map(str, first["loc"][1:])])
        return self._error(place, f"does not fit its annotation ({first['msg']})")

    def _error(self, name: str, why: str) -> BadArguments:
        return BadArguments(f"{self._job_name}: the argument `{name}` {why}.")
