from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.core.management.base import BaseCommand

from project import config_copies
from project.errors import LaunchError
from project.launcher import reloading, roles
from project.launcher.folder_lock import holder


class Command(BaseCommand):
    help = "Check seawall.toml, then replace the processes of `seawall up` without refusing a request."

    def handle(self, *args: Any, **options: Any) -> None:
        data = settings.DATA_FOLDER
        if not holder(data):
            raise LaunchError(
                f"`seawall up` is not running on {data.path}. Restart your own processes in turn."
            )
        if not config_copies.in_use(data).exists():
            raise LaunchError("`seawall up` is still starting. Try again when it is ready.")
        copy = config_copies.take(data, settings.SEAWALL_FILE)
        call_command("migrate", interactive=False, verbosity=0)  # For apps that the file has added.
        reloading.ask(data, roles.plan(copy))
        self.stdout.write("Reloaded.")
