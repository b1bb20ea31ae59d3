"""The requests in progress, for a shutdown to wait for, to cancel and to name."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from seawall.cancellation.scopes import Scope

MAX_NAMED = 20
MAX_PATH_LENGTH = 200


class Request(NamedTuple):
    method: str
    path: str
    scope: Scope | None = None  # Django's own handlers give a request no cancellation.
    identity: object = None  # Shared by entries that are parts of one request.


# The key is any unique object. Each change is one operation on a dict, so no lock is needed.
in_progress: dict[object, Request] = {}
os.register_at_fork(after_in_child=in_progress.clear)


def snapshot() -> list[Request]:
    return list(in_progress.copy().values())


def names(requests: Iterable[Request]) -> list[str]:
    distinct = {id(request.identity or request): request for request in requests}
    counts = Counter(f"{request.method} {request.path[:MAX_PATH_LENGTH]}" for request in distinct.values())
    found = [name if count == 1 else f"{name} ({count} times)" for name, count in counts.most_common()]
    return found if len(found) <= MAX_NAMED else [*found[:MAX_NAMED], f"{len(found) - MAX_NAMED} more"]
