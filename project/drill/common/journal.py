"""A log of the work that has begun and ended. A file survives a rollback, and can be read during a hang."""

from pathlib import Path

FILE = "journal"  # In the site's folder, which is its processes' working directory.


def note(event: str) -> None:
    with open(FILE, "a") as journal:
        journal.write(f"{event}\n")


def count(folder: Path, event: str) -> int:
    file = folder / FILE
    return file.read_text().splitlines().count(event) if file.exists() else 0
