"""Formats the results of both sides as a table or as JSON."""

from collections.abc import Sequence
from typing import Any

from project.drill.runner import DrillResult

FORMAT = 1


def as_json(results: Sequence[DrillResult], seconds: float) -> dict[str, Any]:
    drills = [
        {
            "name": result.drill.name,
            "summary": result.drill.summary,
            "passed": result.passed,
            "error": result.error,
            "counts": [
                {
                    "what": ours.what,
                    "usual": usual.value,
                    "seawall": ours.value,
                    "at_least": ours.at_least,
                    "at_most": ours.at_most,
                    "passed": ours.passes,
                }
                for usual, ours in zip(result.usual, result.seawall, strict=True)
            ],
        }
        for result in results
    ]
    passed = all(result.passed for result in results)
    return {"version": FORMAT, "passed": passed, "seconds": round(seconds, 1), "drills": drills}


def as_table(results: Sequence[DrillResult]) -> str:
    rows = [("DRILL", "COUNTED", "USUAL", "SEAWALL", "")]
    for result in results:
        name = result.drill.name
        if result.error:
            rows.append((name, "could not be run", "-", "-", "FAILED"))
        for usual, ours in zip(result.usual, result.seawall, strict=True):
            verdict = "" if ours.passes else f"FAILED: must be {ours.needed}"
            rows.append((name, ours.what, f"{usual.value:,}", f"{ours.value:,}", verdict))
            name = ""
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{a:<{first}}  {b:<{second}}  {c:>6}  {d:>7}  {e}".rstrip() for a, b, c, d, e in rows)
