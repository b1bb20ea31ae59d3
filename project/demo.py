"""`--demo` runs the sample shop as a separate site, in a subfolder of the data folder."""

import os
from importlib.resources import files
from pathlib import Path

from project import environment
from project.data_folder import DataFolder
from project.ports import free_port

APP = "project.shop"
_MARK = "SEAWALL_DEMO_DIR"
_SITE_VARIABLES = (
    "ALLOWED_HOSTS",
    "BROKER_URL",
    "CELERY_",
    "DATABASE_URL",
    "REDIS_URL",
    "SEAWALL_",
    "SECRET_KEY",
)
_KEPT_VARIABLES = ("SEAWALL_COMMAND", "SEAWALL_LOG_")


def enter() -> None:
    """Point this process and its children away from the user's own site. Call it before settings are read."""
    outer = DataFolder(environment.path("SEAWALL_DATA_DIR", ".seawall"))
    data = DataFolder(outer.file("demo"))
    file = data.file("seawall.toml")
    for name in list(os.environ):
        if name.startswith(_SITE_VARIABLES) and not name.startswith(_KEPT_VARIABLES):
            del os.environ[name]
    os.environ.update(
        {
            _MARK: str(data.path),
            "SEAWALL_DATA_DIR": str(data.path),
            "SEAWALL_CONFIG": str(file),
            "DJANGO_SETTINGS_MODULE": "project.settings",
            "SHOP_CARDS_SECRET": f"whsec_{data.secret('cards-secret', size=24)}",
            "no_proxy": "*",
        }
    )
    # `up` rewrites this file later, but the settings need its apps and its allowed networks before then.
    if not file.exists() or not all(it in file.read_text() for it in (f'"{APP}"', "allow_networks")):
        configure()


def is_entered() -> bool:
    return bool(environment.text(_MARK))


def configure() -> int:
    """Write the shop's configuration. Returns the port where it expects its upstreams."""
    port = free_port()
    template = files(APP).joinpath("seawall.toml").read_text()
    Path(os.environ[_MARK], "seawall.toml").write_text(template.replace(":PORT/", f":{port}/"))
    return port
