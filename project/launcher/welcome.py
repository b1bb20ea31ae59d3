"""What `seawall up` says once the site is ready."""

import secrets
import shlex
from pathlib import Path

from django.contrib.auth.models import User

from project import demo
from project.launcher.invocation import program, short
from project.ports import LOOPBACK
from relay.config import config

ADMIN = "admin"


def admin_login() -> str:
    """Create the first superuser if there is none, and say how to log in."""
    superusers = User.objects.filter(is_superuser=True).order_by("pk")
    if name := superusers.values_list("username", flat=True).first():
        return f"user {name}; for a new password: {_command()} changepassword {shlex.quote(name)}"
    if User.objects.filter(username=ADMIN).exists():  # Promoting it would promote whoever holds its token.
        return f"no superuser yet: {_command()} createsuperuser"
    password = secrets.token_hex(10)
    User.objects.create_superuser(ADMIN, password=password)
    return f"user {ADMIN}, password {password} (shown only this once)"


def message(port: int, flower_port: int, admin: str, flower_password: Path) -> str:
    site = f"http://{LOOPBACK}:{port}"
    relayed = [name for name, upstream in config().upstreams.items() if upstream.relay]
    if relayed:
        relay = [f"  Relay   {site}/relay/{name}/" for name in relayed]
        next_step = f"Next, get a token for one of an upstream's callers: {_command()} token create NAME"
    else:
        relay = []
        next_step = (
            f"Next, declare an upstream and its relay table in seawall.toml, then: {_command()} reload"
        )
    if demo.is_entered():
        relay.insert(0, f"  Shop    {site}/shop/")
        next_step = "Next, open the shop. Each of its pages says what to try."
    lines = [
        "",
        "Seawall is ready.",
        "",
        *relay,
        f"  Health  {site}/health/ready",
        f"  Admin   {site}/admin/  {admin}",
        f"  Flower  http://{LOOPBACK}:{flower_port}/  user {ADMIN}, password in {short(flower_password)}",
        "",
        next_step,
        "Ctrl+C stops everything.",
        "",
    ]
    return "\n".join(lines)


def _command() -> str:
    """Return the command with which this user runs Seawall, for use in hints."""
    return f"{program()} --demo" if demo.is_entered() else program()
