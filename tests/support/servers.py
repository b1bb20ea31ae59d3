"""Redis, PostgreSQL and nginx on free loopback ports. A stopped one starts again on the same port."""

import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from project import programs
from tests.support.processes import Process

CHECKOUT = Path(__file__).resolve().parents[2]
AS_ROOT = os.geteuid() == 0
# PostgreSQL refuses to run as root, and the user it runs as instead may not be able to enter the checkout.
TOOLS = Path("/var/cache/seawall-tests") if AS_ROOT else CHECKOUT / ".tools"

POSTGRES = programs.Program(
    "PostgreSQL",
    ("initdb",),
    conda="postgresql",
    apt="postgresql",
    brew="postgresql@17",
    off_path=(
        "/usr/lib/postgresql/*/bin",
        "/usr/pgsql-*/bin",
        "/opt/homebrew/opt/postgresql*/bin",
        "/usr/local/opt/postgresql*/bin",
    ),
)
NGINX = programs.Program(
    "nginx", ("nginx",), conda="nginx", apt="nginx", brew="nginx", off_path=("/usr/sbin",)
)
HAPROXY = programs.Program(
    "HAProxy",
    ("haproxy",),
    conda="haproxy",
    in_conda_forge=False,
    apt="haproxy",
    brew="haproxy",
    off_path=("/usr/sbin",),
)

_ports = random.SystemRandom()
_handed_out = set()


def free_port():
    """A port below the ephemeral range, so that no outgoing connection takes it before it is used.

    Each xdist worker draws from its own share.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    for _ in range(1000):
        port = _ports.randrange(12000 + worker % workers, 32000, workers)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _handed_out:
            _handed_out.add(port)
            return port
    raise AssertionError("No free port.")


class Server:
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.process = None
        self.folder = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def start(self):
        if self.folder is None:
            self.folder = Path(tempfile.mkdtemp(prefix="seawall-server-", dir="/tmp"))
        if self.process is None or not self.process.running:
            self.process = self._spawn()
            self.process.wait_until(self._answers)
        return self

    def stop(self):
        self.process.thaw()
        self.process.stop(self.stop_signal)

    def kill(self):
        self.process.kill()

    def freeze(self):
        self.process.freeze()

    def thaw(self):
        self.process.thaw()

    def close(self):
        if self.process is not None:
            self.stop()
            self.kill()
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)


class RedisServer(Server):
    """Keeps nothing on disk, so a restart is also a wipe."""

    stop_signal = signal.SIGKILL

    def __init__(self, *extra_args):
        super().__init__()
        self.extra_args = extra_args
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def client(self, **options):
        return redis.Redis.from_url(
            self.url, **{"socket_timeout": 10, "retry": Retry(NoBackoff(), 0)} | options
        )

    def _arguments(self):
        return ["--bind", "127.0.0.1", "--port", self.port, "--save", "", *self.extra_args]

    def _spawn(self):
        command = [programs.ensure(programs.REDIS, TOOLS), *self._arguments()]
        return Process(list(map(str, command)), self.folder / "log", cwd=self.folder)

    def _answers(self):
        try:
            with self.client() as client:
                return client.ping()
        except redis.AuthenticationError:
            return True
        except redis.RedisError:
            return False


class NginxServer(Server):
    """One process. `location` and `http` are directives for those two blocks."""

    def __init__(self, location, http=""):
        super().__init__()
        self.directives = f"{http} server {{ listen 127.0.0.1:{self.port}; location / {{ {location} }} }}"
        self.url = f"http://127.0.0.1:{self.port}"

    def _spawn(self):
        paths = "".join(
            f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.folder / "nginx.conf").write_text(
            f"{'user root;' if AS_ROOT else ''} daemon off; master_process off; pid pid; events {{}} "
            f"http {{ access_log off; {paths} {self.directives} }}"
        )
        command = [programs.ensure(NGINX, TOOLS), "-p", self.folder, "-e", "stderr", "-c", "nginx.conf"]
        return Process(command, self.folder / "log")

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class PostgresServer(Server):
    """Keeps its data across a restart."""

    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.

    def __init__(self, *extra_settings):
        super().__init__()
        self.extra_settings = extra_settings
        self.url = self.url_of("postgres")

    def url_of(self, database):
        return f"postgres://postgres@127.0.0.1:{self.port}/{database}"

    def connect(self):
        return psycopg.connect(self.url, autocommit=True, connect_timeout=10)

    def create_database(self, template=None):
        """The URL of a new database: empty, or a copy of the one whose URL is `template`."""
        name = f"test_{uuid.uuid4().hex}"
        source = template.rpartition("/")[2] if template else "template1"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {source}")
        return self.url_of(name)

    def drop_database(self, url):
        with self.connect() as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _spawn(self):
        initdb = programs.ensure(POSTGRES, TOOLS).resolve()
        data = self.folder / "data"
        options = {"cwd": self.folder, "env": os.environ | {"LC_ALL": "C"}}
        if AS_ROOT:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        if not data.exists():
            command = [initdb, data, "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync"]
            result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
            assert result.returncode == 0, result.stderr
        # Without fsync a commit still survives a killed server. Only a crash of the machine would lose it.
        settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "fsync=off",
            "max_connections=300",
            *self.extra_settings,
        ]
        command = [initdb.with_name("postgres"), "-D", data, "-p", str(self.port)]
        return Process([*command, *(f"--{setting}" for setting in settings)], self.folder / "log", **options)

    def _answers(self):
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True
