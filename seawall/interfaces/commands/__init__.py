"""The shape of Seawall's management commands: `seawall NOUN VERB [--json]`."""

from seawall.interfaces.commands.reporting import Reporting
from seawall.interfaces.commands.verbs import VerbCommand, typed

__all__ = ["Reporting", "VerbCommand", "typed"]
