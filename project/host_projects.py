"""Keeps the `seawall` command from making a second site inside another Django project."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from project import environment
from project.launcher.invocation import short
from seawall.errors import ConfigError


def choose_settings(command: str) -> None:
    """Use the settings that the user named, or else Seawall's own unless another project is meant."""
    manage = _foreign_manage_py()
    if environment.text("DJANGO_SETTINGS_MODULE"):
        if manage:
            sys.path.append(str(manage.parent))
        return
    if manage and not _is_standalone_site():
        raise ConfigError(
            f"{manage.parent} is a Django project with settings and a database of its own. "
            f"Use its manage.py in place of `seawall`: python {short(manage)} {command or 'help'}\n"
            "To run a separate Seawall site from this folder, create seawall.toml here first."
        )
    os.environ["DJANGO_SETTINGS_MODULE"] = "project.settings"


def _foreign_manage_py() -> Path | None:
    """The nearest manage.py in or above the working directory, unless it is Seawall's."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        with suppress(OSError):
            return None if b"project.cli" in (file := folder / "manage.py").read_bytes() else file
    return None


def _is_standalone_site() -> bool:
    named = environment.text("SEAWALL_CONFIG") or environment.text("SEAWALL_DATA_DIR")
    # A mistaken command may have left a data folder, so it counts only if `up` has run on it.
    return bool(named) or Path("seawall.toml").exists() or Path(".seawall/up.lock").exists()
