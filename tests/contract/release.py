"""Runs the code of the release that stored format 1. It needs the repository's history."""

import subprocess

from tests.support.servers import CHECKOUT

COMMIT = "b4a3f1c"

# For a `Shell` of that release, which has no `relay.deliver`. `write` returns the delivery's id.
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


def unpack(folder):
    """Returns the environment in which a site's process runs that release."""
    folder.mkdir()
    archive = subprocess.run(["git", "archive", COMMIT], cwd=CHECKOUT, capture_output=True, check=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder)}
