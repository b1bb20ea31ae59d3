"""Reads `seawall.toml`."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from seawall.config import parse
from seawall.errors import ConfigError

MAX_FILE_SIZE = 1024 * 1024


def read(path: Path) -> dict[str, Any]:
    """The file's tables, checked and fit to be the `SEAWALL` setting. Import the apps' schemas first."""
    try:
        if path.stat().st_size > MAX_FILE_SIZE:
            raise ConfigError(f"Cannot use {path}: it is larger than 1 MB.")
        text = path.read_text(encoding="utf-8-sig")
        values = tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"Cannot read {path}: save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"Cannot read {path} as TOML: {error}.{_advice(text, str(error))}") from None
    parse(values, str(path))
    return values


def _advice(text: str, error: str) -> str:
    """The likely cause of a syntax error. It never quotes the line, which may hold a secret."""
    position = re.search(r"line (\d+), column (\d+)", error)
    rest = text.split("\n")[int(position[1]) - 1][int(position[2]) - 1 :] if position else ""
    if rest.startswith("```"):
        return " Remove the lines with ```."
    if not rest[:1].isascii():
        name = unicodedata.name(rest[0], "unusual").lower()
        return f" The character there is U+{ord(rest[0]):04X} ({name}); type it again as plain ASCII."
    line = text.split("\n")[int(position[1]) - 1] if position else ""
    if re.search(r"=\s*[0-9.]+ ?[A-Za-z/%]", line):
        return ' Put a duration, a size or a rate in double quotes, such as "30s".'
    if rest.startswith("$"):
        return ' To read an environment variable, write { env = "NAME" }.'
    if error.startswith("Invalid value") and rest[:1].isalpha():
        return " Put text in double quotes, and write true and false in lower case."
    return ""
