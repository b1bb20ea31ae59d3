import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandParser
from django.db import connections

from project import config_copies, demo, demo_customer, environment
from project.data_folder import DataFolder
from project.errors import LaunchError
from project.launcher import console, preloading, reloading, roles, welcome
from project.launcher.folder_lock import lock_folder
from project.launcher.redis_server import check_redis, private_redis
from project.launcher.supervisor import Supervisor
from project.ports import check_port, listen
from seawall.processes import standby

FLOWER_PASSWORD = "flower-password"
MAX_PYTHON_CHILDREN = 6  # Web, worker, beat, Flower, services and the sample shop's upstreams.


class Command(BaseCommand):
    help = "Run Redis, the web server, a worker, beat and Flower on this machine, until Ctrl+C."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000, help="the web server's port (8000)")
        parser.add_argument("--flower-port", type=int, default=5555, help="Flower's port (5555)")
        parser.add_argument("--demo", action="store_true", help="run the sample shop, on data of its own")

    def handle(self, *args: Any, port: int, flower_port: int, **options: Any) -> None:
        # `project.cli` handles and removes --demo, so this is an abbreviation that it missed.
        if options["demo"]:
            raise LaunchError("Start the sample shop with `seawall up --demo`, written in full.")
        # Until the supervisor takes the signals over, there is no child to stop.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        data, launcher = settings.DATA_FOLDER, os.getpid()
        with suppress(KeyboardInterrupt), lock_folder(data) as lock:
            config_copies.discard_all(data)
            try:
                self._run(data, lock, port, flower_port)
            finally:
                if os.getpid() == launcher:  # A forked process exits through here too.
                    standby.dismiss()
                    config_copies.discard_all(data)

    def _run(self, data: DataFolder, lock: int, port: int, flower_port: int) -> None:
        if port == flower_port:
            raise LaunchError(f"--port and --flower-port are both {port}. Change one.")
        check_port(port, "--port")
        check_port(flower_port, "--flower-port")
        self.check()
        console.say("Migrating the database.")
        call_command("migrate", interactive=False, verbosity=0)
        connections.close_all()
        preloading.fork_from_here(MAX_PYTHON_CHILDREN)

        stages = []
        if environment.text("REDIS_URL"):
            check_redis()
        else:
            stages.append([private_redis(data)])
        if demo.is_entered():
            remote_port = demo.configure()
            stages.append([roles.upstreams(remote_port, port, demo_customer.subscribe(remote_port))])
        login = f"{welcome.ADMIN}:{data.secret(FLOWER_PASSWORD, size=10)}"
        copy, listener = config_copies.take(data, settings.SEAWALL_FILE), listen(port)
        plan = roles.plan(copy)
        site = roles.site(plan, listener, flower_port)
        stages.append([*site.values(), roles.flower(flower_port, login, site["worker"], copy)])
        supervisor = Supervisor(stages, plan.grace, keep_open=[lock])

        def on_ready() -> None:
            standby.dismiss()
            # The admin is made only now, so that a failed start cannot lose its password.
            admin = welcome.admin_login()
            connections.close_all()
            config_copies.adopt(data, copy)
            console.write(welcome.message(port, flower_port, admin, data.file(FLOWER_PASSWORD)))

        def on_reload() -> None:
            nonlocal site
            console.say("Reloading.")
            plan = reloading.requested(data)
            new = roles.site(plan, listener, flower_port)
            preloading.fork_from_new_process(
                len(new), new["web"].env, [listener.fileno()], supervisor.run_to_end
            )
            if failure := supervisor.replace(list(site.values()), list(new.values()), plan.grace):
                failure = f"Nothing was reloaded. {failure}"
            else:
                site = new
                config_copies.adopt(data, Path(plan.copy))
            standby.dismiss()
            console.say(failure or "Reloaded.")
            reloading.answer(data, failure)

        supervisor.run(on_ready, on_reload)
