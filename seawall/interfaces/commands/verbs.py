import getpass
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any, TypeVar

from django.core.management.base import CommandError, CommandParser

from seawall.errors import SeawallError
from seawall.interfaces.commands.reporting import Reporting

T = TypeVar("T")


class VerbCommand(Reporting):
    """A command whose verbs are methods. A verb returns what to report."""

    def add_verbs(self) -> None:
        """Declare the verbs with `self.verb`."""

    def verb(self, method: Callable[..., Any], name: str | None = None) -> CommandParser:
        """Add a verb. Its help is the method's docstring, and its arguments arrive as keywords."""
        parser: CommandParser = self._verbs.add_parser(
            name or method.__name__, help=method.__doc__, description=method.__doc__
        )
        super().add_arguments(parser)
        parser.set_defaults(verb_method=method)
        return parser

    def add_arguments(self, parser: CommandParser) -> None:
        self._verbs = parser.add_subparsers(dest="verb", required=True)
        self.add_verbs()

    @property
    def actor(self) -> str:
        """Who is acting, for the audit record."""
        try:
            return f"command line ({getpass.getuser()})"
        except (KeyError, OSError):  # A container's user may have no name.
            return "command line"

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            result = options["verb_method"](**options)
        except SeawallError as error:
            raise CommandError(error) from error
        self.report(result, as_json=options["json"])


def typed(read: Callable[[str], T]) -> Callable[[str], T]:
    """Wrap a parser for argparse, which would otherwise replace its error message with a generic one."""

    def convert(text: str) -> T:
        try:
            return read(text)
        except (ValueError, OSError) as error:
            raise ArgumentTypeError(error) from None

    return convert
