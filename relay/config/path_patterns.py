"""A pattern for the paths of an upstream, such as "/users/{id}/orders/**"."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, unquote_to_bytes

MAX_LENGTH = 500
# In OData, $batch and the like are literal segments and not placeholders.
_ODATA = ("batch", "count", "metadata", "ref", "value")
PLACEHOLDER = re.compile(r"\{([A-Za-z_][A-Za-z0-9_]*)\}")


@dataclass(frozen=True)
class PathPattern:
    """`*` and `{name}` stand for one segment, and a last `**` for any number."""

    parts: tuple[str, ...]
    open_ended: bool

    @property
    def names(self) -> list[str]:
        return [part[1:-1] for part in self.parts if part.startswith("{")]

    def match(self, path: Sequence[str]) -> dict[str, str] | None:
        """Return the placeholders' values if `path` matches, or else None. `path` comes from `segments`."""
        if len(path) < len(self.parts) or (len(path) > len(self.parts) and not self.open_ended):
            return None
        found = {}
        for part, segment in zip(self.parts, path, strict=False):
            if part != segment and not (segment and is_wild(part)):
                return None
            if part.startswith("{"):
                found[part[1:-1]] = segment
        return found


def is_wild(part: str) -> bool:
    return part == "*" or part.startswith("{")


@lru_cache(maxsize=4096)  # Patterns come from the configuration alone.
def pattern(text: str) -> PathPattern:
    if not text.startswith("/") or len(text) > MAX_LENGTH or "?" in text or "#" in text:
        raise ValueError(
            f'write a path of up to {MAX_LENGTH} characters with no query, such as "/orders/{{id}}"; '
            "it starts with / and follows the upstream's url"
        )
    parts = text.removesuffix("/").split("/")[1:]
    if open_ended := parts[-1:] == ["**"]:
        parts.pop()
    for index, part in enumerate(parts):
        if part == "*" or PLACEHOLDER.fullmatch(part):
            continue
        if foreign := re.fullmatch(
            r"[:$](\w+)|<(?:\w+:)?(\w+)>|\[\.*(\w+)\]|\{(\w+):.*\}|\(\?P?<(\w+)>.*", part
        ):
            name = next(filter(None, foreign.groups()))
            if part != "$" + name or name not in _ODATA:
                raise ValueError(
                    f"write {{{name}}} in place of {part}, or percent-encode it to match it as it is"
                )
        if not part or re.search(r"[*{}]", part):
            raise ValueError("a whole segment is a name, * or {name}, and only the last may be **")
        parts[index] = _spelling(part)
    made = PathPattern(tuple(parts), open_ended)
    if len(set(made.names)) < len(made.names):
        raise ValueError("give each {name} a name of its own")
    return made


def segments(path: str) -> list[str]:
    """Split the path into segments, with their escapes normalised. One trailing slash is ignored."""
    return [_spelling(segment) for segment in path.removesuffix("/").split("/")[1:]]


def filled(template: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda found: values[found[1]], template)


def _spelling(segment: str) -> str:
    return quote(unquote_to_bytes(segment), safe="!$&'()*+,;=:@")
