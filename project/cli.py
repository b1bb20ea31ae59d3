"""The `seawall` command, which is also `manage.py`."""

import os
import signal
import sys
from argparse import ArgumentParser

from django.conf import settings
from django.core.management import execute_from_command_line, load_command_class
from django.core.management.base import handle_default_options
from django.db import OperationalError, ProgrammingError

from project import config_copies, demo, environment, host_projects
from project.data_folder import DataFolder
from seawall import __version__
from seawall.errors import ConfigError, SeawallError

_ABOUT_THE_FILE = ("up", "reload", "config", "check")


def main() -> None:
    parser = ArgumentParser(prog="seawall", add_help=False, allow_abbrev=False)
    parser.add_argument("--settings")
    parser.add_argument("--pythonpath")
    parser.add_argument("--traceback", action="store_true")
    parser.add_argument("--demo", action="store_true")
    options, arguments = parser.parse_known_args()
    handle_default_options(options)
    words = sys.argv[1:]
    try:
        if options.demo:
            words.remove("--demo")
        if words in (["--version"], ["version"]):  # Django would give its own.
            sys.stdout.write(f"{__version__}\n")
            return
        if words[:1] == ["drill"]:  # Drills create their own sites and never read the user's settings.
            settings.configure()
            load_command_class("project", "drill").run_from_argv(["seawall", *words])
            return
        if options.demo:
            if options.settings:
                raise ConfigError("--demo has settings of its own. Leave out --settings.")
            demo.enter()
        command = next(iter(arguments), "")
        host_projects.choose_settings(command)
        # Load the settings now. Django would hide an error in them and report our commands as unknown.
        _load_settings(command)
        execute_from_command_line(["seawall", *words])
        sys.stdout.flush()
    except BrokenPipeError:  # As in `seawall jobs list | head`. Python would fail again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(130)
    except (SeawallError, OperationalError, ProgrammingError) as error:
        if options.traceback or arguments[:1] == ["shell"]:
            raise
        sys.exit(str(error) if isinstance(error, SeawallError) else _database_advice(error))


def _load_settings(command: str) -> None:
    """A mistake in the file must not lock operators out of a site that is running on its last good copy."""
    try:
        settings.INSTALLED_APPS  # noqa: B018
    except ConfigError as error:
        copy = config_copies.in_use(DataFolder(environment.path("SEAWALL_DATA_DIR", ".seawall")))
        if command in _ABOUT_THE_FILE or not copy.exists():
            raise
        os.environ[config_copies.VARIABLE] = str(copy)
        settings.INSTALLED_APPS  # noqa: B018
        sys.stderr.write(f"{error}\nGoing on with the configuration that `seawall up` is running.\n")


def _database_advice(error: Exception) -> str:
    cause = str(error).partition("\n")[0]
    missing_table = "no such table" in cause or isinstance(error, ProgrammingError)
    advice = "Run `seawall migrate` if you have not." if missing_table else "Check DATABASE_URL."
    return f"The database failed: {cause}. {advice} --traceback shows more."
