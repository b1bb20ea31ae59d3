"""The results of health checks, and how they combine into one status."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from health_check.exceptions import HealthCheckException, ServiceWarning

from seawall.formatting import shorten
from seawall.health_checks import CheckFailed

MAX_DETAIL_LENGTH = 500


class Status(StrEnum):
    """In order, from best to worst."""

    HEALTHY = "Healthy"
    DEGRADED = "Degraded"
    UNHEALTHY = "Unhealthy"


@dataclass(frozen=True)
class CheckResult:
    name: str
    status: Status
    detail: str  # For operators only: it may name hosts.
    seconds: float


def status_of(error: BaseException | None, *, critical: bool) -> Status:
    if error is None:
        return Status.HEALTHY
    return Status.UNHEALTHY if critical and not isinstance(error, ServiceWarning) else Status.DEGRADED


def describe(error: BaseException | None) -> str:
    if error is None:
        return ""
    if isinstance(error, HealthCheckException):
        text = str(error.message)
    else:
        text = str(error) if isinstance(error, CheckFailed) else f"{type(error).__name__}: {error}"
    return shorten(" ".join(text.removesuffix(": ").split()), MAX_DETAIL_LENGTH)


def overall(results: Iterable[CheckResult]) -> Status:
    return max((result.status for result in results), key=list(Status).index, default=Status.HEALTHY)
