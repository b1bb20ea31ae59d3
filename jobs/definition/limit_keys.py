"""Which jobs count against one concurrency or rate limit."""

import hashlib
from collections.abc import Callable, Mapping
from string import Formatter
from typing import Any

from jobs.definition.options import MAX_KEY_LENGTH
from jobs.errors import JobError
from seawall.formatting import one_line
from seawall.signatures import signature


class LimitKey:
    """A template such as "tenant:{tenant_id}". Without one, the job's name is its key."""

    def __init__(self, job_name: str, template: str | None, function: Callable[..., Any]) -> None:
        self._template = template or job_name
        try:
            parts = list(Formatter().parse(self._template))
        except ValueError as error:
            raise JobError(f"{job_name}: `limit_key` is not a template: {error}.") from None
        self.fields = [field for _, field, _, _ in parts if field is not None]
        parameters = signature(function).parameters
        if any(field not in parameters for field in self.fields) or any(any(part[2:]) for part in parts):
            raise JobError(
                f"{job_name}: between braces, `limit_key` takes only the name of an argument "
                f"({', '.join(parameters) or 'it has none'})."
            )

    def filled(self, arguments: Mapping[str, Any]) -> str:
        key = one_line(self._template.format_map({field: str(arguments[field]) for field in self.fields}))
        if 0 < len(key) <= MAX_KEY_LENGTH:
            return key
        return f"{key[:150]}#{hashlib.sha256(key.encode()).hexdigest()}"
