"""Two of each process, and the faults that befall them."""

import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.soak.webhooks import PARTNER_SECRET
from tests.support.servers import free_port

LIFETIME = 5
CONFIGURATION = """
[server]
threads = 8
deadline = 10
[cache]
ttl = {lifetime}
memory_ttl = {lifetime}
[jobs]
lease = 4
sweep_every = 1
timeout = 10
kill_after = 2
[upstreams.partner]
url = "{upstream}"
total_timeout = 5
attempt_timeout = 5
honours_idempotency_key = true
[upstreams.partner.relay]
callers = ["caller0"]
read_ttl = 1
delivery = {{ delay = 0.5 }}
[upstreams.mailer]  # It takes no repeats, so a call that a fault cuts off ends `unknown`.
url = "{upstream}"
total_timeout = 5
attempt_timeout = 5
relay = {{ callers = ["caller0"], delivery = {{ delay = 0.5 }} }}
[webhooks.sources.partner]
verify = "standard"
secrets = ["{secret}"]
job = "soaked.on_webhook"
[webhooks.endpoints]
allow_networks = ["127.0.0.1/32"]
timeout = 5
"""
TARGETS = ("web", "worker", "beat", "Redis", "PostgreSQL")


@dataclass(frozen=True)
class Fault:
    target: str
    how: str
    began: float
    ended: float


class Cluster:
    """The first web process and the first worker are only ever frozen, so that a leak has time to show."""

    def __init__(self, site, postgres, upstream):
        self.faults = []
        self._servers = {"Redis": site.redis, "PostgreSQL": postgres}
        site.configure(CONFIGURATION.format(upstream=upstream.url, lifetime=LIFETIME, secret=PARTNER_SECRET))
        site.add_app(
            "soaked", {it.name: it.read_text() for it in Path(__file__).with_name("app").glob("*.py")}
        )
        site.run("migrate", "--run-syncdb")
        site.python("from soaked.models import Price; Price.objects.create()")
        ports = [free_port(), free_port()]
        self.urls = [f"http://127.0.0.1:{port}" for port in ports]
        self._start = {
            "web": lambda number: site.web("--no-access-log", port=ports[number]),
            "worker": lambda number: site.worker("--loglevel=INFO"),
            "beat": lambda number: site.beat(),
        }
        self._processes = {role: [start(0), start(1)] for role, start in self._start.items()}

    def suffer(self, target, how, random):
        began, lasts = time.monotonic(), random.uniform(1, 7)
        if server := self._servers.get(target):
            getattr(server, how)()
            time.sleep(lasts)
            server.start() if how == "kill" else server.thaw()
        elif how == "kill":
            self._processes[target][1].kill()
            self._processes[target][1] = self._start[target](1)
        else:
            process = random.choice(self._processes[target])
            process.freeze()
            time.sleep(lasts)
            process.thaw()
        self.faults.append(Fault(target, how, began, time.monotonic()))

    def dead(self):
        return [role for role, pair in self._processes.items() for process in pair if not process.running]

    def usage(self):
        """Of the processes that are never killed, each with its children."""
        found = {}
        for role, (first, _) in self._processes.items():
            family = [psutil.Process(first.pid), *first.children()]
            found[role, "MB"] = sum(it.memory_info().rss for it in family) / 2**20
            found[role, "threads"] = sum(it.num_threads() for it in family)
            found[role, "descriptors"] = sum(it.num_fds() for it in family)
        return found
