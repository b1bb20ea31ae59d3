"""The overall health status with the result of each check, for operators."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from health.results import CheckResult, Status, overall
from health.runner import runner
from seawall.health_checks import registered


@dataclass(frozen=True)
class Report:
    status: Status
    checks: list[CheckResult]  # Worst first.

    @classmethod
    def of(cls, results: Iterable[CheckResult]) -> Self:
        checks = sorted(results, key=lambda result: list(Status).index(result.status), reverse=True)
        return cls(overall(checks), checks)


def report(tag: str | None = None) -> Report:
    """Run all checks, or those with `tag`, in this process. This takes at most their longest timeout."""
    checks = list(registered.values())
    wanted = [check for check in checks if tag is None or tag.strip().lower() in check.tags]
    return Report.of(runner().run(wanted))
