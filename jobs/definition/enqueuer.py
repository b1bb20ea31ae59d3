"""A job together with the options for one enqueue."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, ParamSpec

from asgiref.sync import sync_to_async

from jobs.definition.options import MAX_IN_BULK, Options, key_text
from jobs.definition.registry import JobDefinition
from jobs.errors import BadArguments, JobError

if TYPE_CHECKING:
    from jobs.models import Job

P = ParamSpec("P")


class Enqueuer(Generic[P]):
    """Its methods import late, because jobs can be declared before models can be imported."""

    def __init__(self, definition: JobDefinition, options: Options) -> None:
        self._definition = definition
        self._options = options

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Job":
        from jobs.storage.enqueueing import store

        return store(self._definition, self._definition.arguments.encode(args, kwargs), self._options)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Job":
        return await sync_to_async(lambda: self.enqueue(*args, **kwargs))()

    def enqueue_many(self, calls: Iterable[Any], *, keys: Iterable[str] | None = None) -> list["Job"]:
        from jobs.storage.enqueueing import store_many

        name = self._definition.name
        if self._options.key:
            raise JobError(f"{name}: one `key` gives one job, so give `enqueue_many` its `keys`.")
        if isinstance(calls, str | bytes | Mapping):
            raise JobError(f"{name}: `enqueue_many` takes a list of calls; for one call use `enqueue`.")
        calls = list(islice(calls, MAX_IN_BULK + 1))
        if len(calls) > MAX_IN_BULK:
            raise JobError(f"{name}: `enqueue_many` takes at most {MAX_IN_BULK} calls at a time.")
        encoded = [self._encode(*each) for each in enumerate(calls)]
        return store_many(self._definition, encoded, self._options, self._checked(keys, len(calls)))

    async def aenqueue_many(self, calls: Iterable[Any], *, keys: Iterable[str] | None = None) -> list["Job"]:
        return await sync_to_async(self.enqueue_many)(calls, keys=keys)

    def _checked(self, keys: Iterable[str] | None, count: int) -> list[str]:
        if keys is None:
            return []
        checked = [] if isinstance(keys, str) else [key_text("keys", key) for key in islice(keys, count + 1)]
        if len(checked) != count:
            raise JobError(
                f"{self._definition.name}: `keys` must have one key for each of the {count} calls."
            )
        self._options.changed(key=next(iter(checked), None))  # It raises if the options allow no key.
        return checked

    def _encode(self, index: int, call: Any) -> str:
        arguments = self._definition.arguments
        try:
            if isinstance(call, list):
                raise BadArguments(
                    f"{self._definition.name}: a list could be the arguments or one argument; use a tuple."
                )
            if isinstance(call, Mapping):
                return arguments.encode((), call)
            return arguments.encode(call if isinstance(call, tuple) else (call,), {})
        except BadArguments as error:
            raise BadArguments(f"{error} (In the call at index {index}.)") from None
