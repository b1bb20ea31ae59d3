from seawall.errors import SeawallError


class LaunchError(SeawallError):
    """The site cannot start, or cannot go on. The message is one line."""
