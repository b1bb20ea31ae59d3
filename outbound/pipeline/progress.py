"""What the attempts and redirects of one call have in common."""

from dataclasses import dataclass, field
from typing import Any

from requests import PreparedRequest

from outbound.causes import Phase


class CrossOriginHooks(dict[str, Any]):
    """The hooks of a request that has been redirected to another origin."""

    first: object  # The hooks of the call's first request.


@dataclass(slots=True)
class Progress:
    started: float
    sent: bool = False  # Whether any byte of any attempt has been sent.
    hooks: object = None  # requests gives each redirect the first request's hooks, so they identify the call.
    phase: Phase = Phase.QUEUE  # Of the latest attempt.
    status: int | None = None  # Of the latest attempt, if it failed after its final status line had come.
    causes: list[str] = field(default_factory=list)  # Of the attempts that have failed.

    def answered(self, status: int) -> None:
        self.status = status

    def covers(self, request: PreparedRequest) -> bool:
        hooks = request.hooks
        return self.hooks is (hooks.first if isinstance(hooks, CrossOriginHooks) else hooks)
