"""For `scripts/test-lowest`: what a test shows only with a recent library, because an older one lacks it."""

from importlib.metadata import version

import pytest
from packaging.version import Version


def is_older(package, than):
    return Version(version(package)) < Version(than)


def needs(package, at_least, reason):
    return pytest.mark.skipif(is_older(package, at_least), reason=f"Before {package} {at_least}, {reason}.")
