"""Runs the code of an earlier release. It needs the repository's history."""

import os
import subprocess

from tests.support.servers import CHECKOUT

COMMITS = {1: "b4a3f1c", 2: "3bb0045"}  # By the format that each stored.


def unpack(folder, format):
    """Returns the environment in which a site's process runs that release, with the tests of this one."""
    folder.mkdir()
    archive = subprocess.run(
        ["git", "archive", COMMITS[format], ":!tests"], cwd=CHECKOUT, capture_output=True, check=True
    )
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return {"PYTHONPATH": f"{folder}{os.pathsep}{CHECKOUT}"}
