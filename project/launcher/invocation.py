"""How this user started Seawall, for the commands that hints suggest."""

import os
import shlex
import shutil
import sys
from pathlib import Path


def program() -> str:
    started = os.environ.get("SEAWALL_COMMAND") or sys.argv[0]
    if shutil.which("seawall") == started:
        return "seawall"
    return f"python {short(Path(started))}" if started.endswith(".py") else short(Path(started))


def short(path: Path) -> str:
    here = Path.cwd()
    return shlex.quote(str(path.relative_to(here) if path.is_relative_to(here) else path))
