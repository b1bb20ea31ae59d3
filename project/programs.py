"""Finds programs that pip cannot install, and installs them with the package manager at hand."""

import fcntl
import glob
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from seawall.errors import SeawallError

INSTALL_TIMEOUT = 900


class ProgramMissing(SeawallError):
    """The message gives the command that installs it."""


@dataclass(frozen=True)
class Program:
    title: str
    executables: tuple[str, ...]
    conda: str
    apt: str | None = None
    brew: str | None = None
    off_path: tuple[str, ...] = ()  # Patterns of the folders, not on PATH, where packages put it.
    alternative: str = ""
    in_conda_forge: bool = True


REDIS = Program(
    "Redis",
    ("redis-server", "valkey-server"),
    conda="redis-server",
    apt="redis-server",
    brew="redis",
    alternative="Or set REDIS_URL to a Redis that is already running.",
)


@dataclass(frozen=True)
class Recipe:
    """One way to install a program."""

    commands: list[list[str]]
    where: str

    def __str__(self) -> str:
        return " && ".join(map(shlex.join, self.commands))


def find(program: Program, tools: Path) -> Path | None:
    """Look on PATH, then where packages put it, then in the private folder `tools`."""
    folders = [folder for pattern in program.off_path for folder in sorted(glob.glob(pattern), reverse=True)]
    if not _unfinished(program, tools).exists():
        folders.append(str(tools / program.conda / "bin"))
    search = os.pathsep.join([*os.get_exec_path(), *folders])
    found = (shutil.which(name, path=search) for name in program.executables)
    return next((Path(path) for path in found if path), None)


def recipes(program: Program, tools: Path, *, root: bool, terminal: bool) -> Iterator[Recipe]:
    """The ways that this machine offers, the least intrusive first."""
    prefix = str(tools / program.conda)
    for conda in ("micromamba", "mamba", "conda"):
        if program.in_conda_forge and shutil.which(conda):
            channel = ["--override-channels", "--channel", "conda-forge"]
            create = [conda, "create", "--yes", "--quiet", "--prefix", prefix, *channel, program.conda]
            yield Recipe([create], "into a private folder")
            break
    if program.apt and shutil.which("apt-get") and (root or shutil.which("sudo")):
        sudo = [] if root else ["sudo"] if terminal else ["sudo", "--non-interactive"]
        install = [*sudo, "apt-get", "install", "--yes", "--no-install-recommends", program.apt]
        yield Recipe(
            [[*sudo, "apt-get", "update"], install], "for the whole system, which may start it as a service"
        )
    if program.brew and shutil.which("brew"):
        yield Recipe([["brew", "install", program.brew]], "with Homebrew")


def say(message: str) -> None:
    sys.stderr.write(f"{message}\n")


def ensure(program: Program, tools: Path, say: Callable[[str], None] = say) -> Path:
    """The program's executable, installed if need be. On a terminal, the user is asked first."""
    if found := find(program, tools):
        return found
    tools.mkdir(parents=True, exist_ok=True)
    with (tools / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if found := find(program, tools):  # Another process installed it while this one waited.
            return found
        terminal = sys.stdin is not None and sys.stdin.isatty()
        for recipe in recipes(program, tools, root=os.geteuid() == 0, terminal=terminal):
            say(f"{program.title} is not installed. This installs it {recipe.where}:\n  {recipe}")
            if terminal and not _agreed():
                break
            if failure := _install(program, tools, recipe):
                say(f"That failed: {failure}")
            elif found := find(program, tools):
                return found
    raise ProgramMissing(
        f"{program.title} is not installed. {_advice(program)} {program.alternative}".strip()
    )


def _agreed() -> bool:
    sys.stderr.write("Go ahead? [Y/n] ")
    sys.stderr.flush()
    answer = sys.stdin.readline()
    return bool(answer) and answer.strip().lower() in {"", "y", "yes"}


def _install(program: Program, tools: Path, recipe: Recipe) -> str | None:
    """Run the recipe. Return a description of the failure, or None on success."""
    shutil.rmtree(tools / program.conda, ignore_errors=True)
    _unfinished(program, tools).touch()
    for command in recipe.commands:
        try:
            subprocess.run(
                command,
                env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                timeout=INSTALL_TIMEOUT,
                check=True,
            )
        except subprocess.CalledProcessError as error:
            return "\n  ".join([f"exit status {error.returncode}", *error.output.splitlines()[-10:]])
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
    _unfinished(program, tools).unlink()
    return None


def _unfinished(program: Program, tools: Path) -> Path:
    """Marks an installation that was cut short, whose executable may lack its libraries."""
    return tools / f"{program.conda}.unfinished"


def _advice(program: Program) -> str:
    if program.brew and sys.platform == "darwin":
        return f"Run `brew install {program.brew}`."
    if program.apt:
        return f"Run `sudo apt-get install {program.apt}`, or your system's equivalent."
    return f"Run `conda install --channel conda-forge {program.conda}`."
