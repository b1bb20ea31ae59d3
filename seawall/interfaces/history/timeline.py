"""The timeline of a job or delivery: what has happened to it, and what it is waiting for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from seawall.formatting import one_line, timestamp


@dataclass(frozen=True)
class Link:
    """A link to another row of the same table."""

    id: UUID
    text: str
    state: str


@dataclass(frozen=True)
class TimelineEntry:
    title: str
    kind: str  # A state or an outcome, for its colour.
    at: datetime | None = None
    notes: Sequence[str] = ()
    links: Sequence[Link] = ()
    text: str = ""  # Such as JSON or a traceback.
    folded: str = ""  # If set, the text is collapsed under this label.
    progress: float | None = None

    @property
    def when(self) -> str:
        return timestamp(self.at) if self.at else ""


def as_text(title: str, entries: Iterable[TimelineEntry]) -> str:
    lines = [title]
    for entry in entries:
        lines += ["", f"{entry.when}  {entry.title}".lstrip()]
        links = (f"{link.text} {link.id} ({link.state})" for link in entry.links)
        lines += [f"    {line}" for line in (*entry.notes, *links, *entry.text.split("\n")) if line]
    return "\n".join(map(one_line, lines))
