"""Runs the code of an earlier release. It needs the repository's history."""

import subprocess

from tests.support.servers import CHECKOUT

COMMITS = {1: "b4a3f1c", 2: "3bb0045"}  # By the format that each stored.

# For a `Shell` of any release. The first has no `relay.deliver`. `write` returns the delivery's id.
CALLER = """
    from django.core.management import call_command
    from django.test import Client
    from dashboard import tokens

    call_command("migrate", verbosity=0)
    token = tokens.create("storefront", actor="test", operator=True)
    client = Client(headers={"Host": "localhost", "Authorization": f"Bearer {token}"})

    def write(method, path, headers=None):
        return client.generic(method, f"/relay/{path}", path, "text/plain", headers=headers).json()["id"]

    token
"""


def unpack(folder, format):
    """Returns the environment in which a site's process runs that release."""
    folder.mkdir()
    archive = subprocess.run(
        ["git", "archive", COMMITS[format]], cwd=CHECKOUT, capture_output=True, check=True
    )
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder)}
